// A terminal's grid, and the part of VT220 that shells, pagers and editors use. It never answers the program, and has
// no links, titles or clipboard: output can do nothing but put characters into these cells.

/** @typedef {{text: string, style: string}} Cell */

const SCROLLBACK = 1000;
const MAX_SEQUENCE = 256;
/** @type {Cell} */
const BLANK = { text: " ", style: "" };

export class Screen {
  x = 0;
  y = 0;
  cursorShown = true;
  applicationKeys = false;
  bracketedPaste = false;
  /** @type {Cell[][]} Lines that have scrolled out, for the view to take. */
  history = [];
  /** @type {?Cell[][]} */
  #main = null;
  #saved = [0, 0];
  #pen = { colour: "", bold: "", inverse: "" };
  #state = "text";
  #sequence = "";

  /** @param {number} rows @param {number} columns */
  constructor(rows, columns) {
    this.rows = rows;
    this.columns = columns;
    this.top = 0;
    this.bottom = rows - 1;
    this.lines = this.#blankLines(rows);
  }

  /** @param {number} count @returns {Cell[][]} */
  #blankLines(count) {
    return Array.from({ length: count }, () => Array(this.columns).fill(BLANK));
  }

  /** @param {string} text */
  write(text) {
    for (const one of text) {
      if (one === "\x1b") this.#state = "escape";
      else if (this.#state === "string") this.#state = one === "\x07" ? "text" : "string";
      else if (one < " ") this.#control(one);
      else if (this.#state === "text") this.#put(one);
      else if (this.#state === "escape") this.#escape(one);
      else if (this.#state === "charset") this.#state = "text";
      else if (one < "@") this.#sequence = (this.#sequence + one).slice(0, MAX_SEQUENCE);
      else this.#command(one);
    }
  }

  /** @param {number} x @param {number} y */
  #move(x, y) {
    this.x = Math.max(0, Math.min(this.columns - 1, x));
    this.y = Math.max(0, Math.min(this.rows - 1, y));
  }

  /** Up for a positive count. @param {number} from @param {number} count */
  #scroll(from, count) {
    const moved = Math.min(Math.abs(count), this.bottom - from + 1);
    if (moved <= 0) return [];
    const gone = this.lines.splice(count > 0 ? from : this.bottom - moved + 1, moved);
    this.lines.splice(count > 0 ? this.bottom - moved + 1 : from, 0, ...this.#blankLines(moved));
    return gone;
  }

  #lineFeed() {
    if (this.y !== this.bottom) return this.#move(this.x, this.y + 1);
    const gone = this.#scroll(this.top, 1);
    if (!this.#main && this.top === 0 && this.history.push(...gone) > SCROLLBACK) this.history.shift();
  }

  /** @param {string} text */
  #put(text) {
    if (text > "~" && /[\p{Cc}\p{Cf}\p{M}]/u.test(text)) return;
    if (this.x === this.columns) {
      this.x = 0;
      this.#lineFeed();
    }
    this.lines[this.y][this.x++] = { text, style: Object.values(this.#pen).join(" ").trim() };
  }

  /** @param {string} one */
  #control(one) {
    if (one === "\r") this.x = 0;
    if (one === "\b") this.#move(this.x - 1, this.y);
    if (one === "\t") this.#move(this.x + 8 - (this.x % 8), this.y);
    if ("\n\v\f".includes(one)) this.#lineFeed();
  }

  /** @param {string} one */
  #escape(one) {
    this.#sequence = "";
    this.#state = one === "[" ? "command" : "]PX^_".includes(one) ? "string" : one < "0" ? "charset" : "text";
    if (one === "7") this.#saved = [this.x, this.y];
    if (one === "8") this.#move(this.#saved[0], this.#saved[1]);
    if (one === "E") this.x = 0;
    if (one === "D" || one === "E") this.#lineFeed();
    if (one === "M" && this.y === this.top) this.#scroll(this.top, -1);
    else if (one === "M") this.#move(this.x, this.y - 1);
    if (one === "c") this.write("\x1b[?1049l\x1b[?25h\x1b[m\x1b[r\x1b[2J");
  }

  /** @param {string} final */
  #command(final) {
    this.#state = "text";
    const numbers = this.#sequence.replace("?", "").split(";").map((word) => parseInt(word) || 0);
    if (this.#sequence[0] === "?") {
      if ("hl".includes(final)) numbers.forEach((mode) => this.#setMode(mode, final === "h"));
      return;
    }
    if (/[^\d;:]/.test(this.#sequence)) return;
    const { x, y, columns } = this;
    const line = this.lines[y];
    const count = Math.min(numbers[0] || 1, 1000);
    /** @type {Record<string, number[]>} */
    const moves = {
      A: [x, y - count], B: [x, y + count], C: [x + count, y], D: [x - count, y], E: [0, y + count], F: [0, y - count],
      G: [count - 1, y], d: [x, count - 1],
      H: [(numbers[1] || 1) - 1, count - 1], f: [(numbers[1] || 1) - 1, count - 1],
    };
    if (final in moves) this.#move(moves[final][0], moves[final][1]);
    if (final === "K" || final === "J") line.fill(BLANK, numbers[0] ? 0 : x, numbers[0] === 1 ? x + 1 : columns);
    if (final === "J" && numbers[0] !== 1) this.lines.slice(y + 1).forEach((one) => one.fill(BLANK));
    if (final === "J" && numbers[0] !== 0) this.lines.slice(0, y).forEach((one) => one.fill(BLANK));
    if (final === "X") line.fill(BLANK, x, x + count);
    if (final === "P") line.push(...line.splice(x, count).fill(BLANK));
    if (final === "@") this.lines[y] = [...line.slice(0, x), ...Array(count).fill(BLANK), ...line.slice(x)];
    this.lines[y].length = columns;
    if (final === "L" || final === "M") this.#scroll(y, final === "M" ? count : -count);
    if (final === "S" || final === "T") this.#scroll(this.top, final === "S" ? count : -count);
    if (final === "m") this.#setPen(numbers);
    if (final === "r") {
      this.bottom = Math.min(numbers[1] || this.rows, this.rows) - 1;
      this.top = Math.min(count - 1, this.bottom);
      this.#move(0, 0);
    }
  }

  /** @param {number} mode @param {boolean} on */
  #setMode(mode, on) {
    if (mode === 1) this.applicationKeys = on;
    if (mode === 25) this.cursorShown = on;
    if (mode === 2004) this.bracketedPaste = on;
    if (![47, 1047, 1049].includes(mode) || on === (this.#main !== null)) return;
    [this.lines, this.#main] = this.#main ? [this.#main, null] : [this.#blankLines(this.rows), this.lines];
    if (mode === 1049) this.#escape(on ? "7" : "8");
  }

  /** @param {number[]} numbers */
  #setPen(numbers) {
    for (let index = 0; index < numbers.length; ++index) {
      const code = numbers[index];
      if (code === 0) this.#pen = { colour: "", bold: "", inverse: "" };
      if (code === 1 || code === 22) this.#pen.bold = code === 1 ? "bold" : "";
      if (code === 7 || code === 27) this.#pen.inverse = code === 7 ? "inverse" : "";
      if ([3, 9].includes(Math.floor(code / 10))) this.#pen.colour = code % 10 < 8 ? `fg${code % 10}` : "";
      if (code === 38 || code === 48) index += numbers[index + 1] === 5 ? 2 : 4;
    }
  }
}
