// A shell in the run: keys go to its stdin, and its output to a `Screen`.
import { Refusal, call, read, repeat, retry, send } from "./api.js";
import { button, card, h, refill, report } from "./dom.js";
import { Screen } from "./screen.js";

const ROWS = 24;
const SCROLLBACK = 1000;
const WINDOW = 1024 * 1024;
const SHELL = ["sh", "-c", "command -v bash >/dev/null && PS1='\\w\\$ ' exec bash; exec sh"];
/** @type {Record<string, string>} */
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
/** @type {Record<string, string>} */
const KEYS = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Delete: "\x1b[3~", PageUp: "\x1b[5~", PageDown: "\x1b[6~",
};

/** @param {KeyboardEvent} event @param {Screen} screen */
function bytesOf({ key, ctrlKey, shiftKey, altKey, metaKey, isComposing }, screen) {
  if (metaKey || isComposing || (shiftKey && (key === "Tab" || ctrlKey))) return "";
  if (key in ARROWS) return `\x1b${screen.applicationKeys ? "O" : "["}${ARROWS[key]}`;
  if (ctrlKey && !altKey && /^[a-uw-z[\\\]]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (altKey && !ctrlKey && /^[a-z.]$/.test(key)) return `\x1b${key}`;
  return KEYS[key] ?? "";
}

/** @param {import("./screen.js").Cell[]} cells @param {number} cursor */
function lineOf(cells, cursor = -1) {
  /** @type {import("./screen.js").Cell[]} */
  const spans = [];
  cells.forEach((cell, x) => {
    const style = x === cursor ? "cursor" : cell.style;
    const last = spans.at(-1);
    if (last?.style === style) last.text += cell.text;
    else spans.push({ text: cell.text, style });
  });
  return h("div", {}, ...spans.map(({ text, style }) => h("span", { class: style }, text)));
}

/** Reports a failure, unless it says that the shell, its run or the session is over. @param {unknown} error */
function unlessOver(error) {
  if (!(error instanceof Refusal && [401, 404, 409].includes(error.status))) report(error);
}

/** @param {HTMLElement} place @param {string} path @param {AbortSignal} signal */
async function runShell(place, path, signal) {
  const [history, grid] = [h("span"), h("span", {}, "m".repeat(10))];
  const view = h("div", { class: "screen", tabindex: "-1" }, history, grid);
  const keys = h("textarea", { "aria-label": "Terminal input", autocapitalize: "off", spellcheck: "false" });
  const hint = h("p", { class: "soft" }, "Shift+Tab leaves the terminal. Leaving the page closes it.");
  place.replaceChildren(h("div", { class: "terminal" }, view, keys), hint);
  const columns = Math.max(20, Math.floor((view.clientWidth - 32) / (grid.getBoundingClientRect().width / 10)));
  const screen = new Screen(ROWS, columns);

  const paint = () => {
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
    history.append(...screen.history.splice(0).map((cells) => lineOf(cells)));
    while (history.children.length > SCROLLBACK) history.firstElementChild?.remove();
    refill(grid, screen.lines.map((cells, y) => lineOf(cells, screen.cursorShown && y === screen.y ? screen.x : -1)));
    if (atEnd) view.scrollTop = view.scrollHeight;
    frame = 0;
  };
  let frame = 0;
  paint();

  const started = await call("POST", `${path}/processes`, {
    argv: SHELL, terminal: { rows: ROWS, columns }, env: { TERM: "vt220" },
  });
  const process = `${path}/processes/${started.id}`;
  const close = () => retry(() => send(process, { method: "DELETE", keepalive: true })).catch(unlessOver);
  if (signal.aborted) return close();
  signal.addEventListener("abort", close);
  addEventListener("pagehide", close, { signal });

  // One request at a time keeps the keys in order, and the offset keeps one that is sent again from typing twice.
  let typed = "";
  let inputOffset = 0;
  let sending = Promise.resolve();
  const flush = async () => {
    const body = new TextEncoder().encode(typed);
    typed = "";
    if (body.length === 0) return;
    const target = `${process}/stdin?offset=${inputOffset}`;
    await repeat(signal, 200, async () => (await send(target, { method: "POST", body })).ok);
    inputOffset += body.length;
  };
  const type = (/** @type {string} */ text) => {
    typed += text;
    sending = sending.then(flush).catch(report);
    view.scrollTop = view.scrollHeight;
  };
  keys.addEventListener("keydown", (event) => {
    const bytes = bytesOf(event, screen);
    if (!bytes) return;
    event.preventDefault();
    type(bytes);
  });
  const takeText = () => {
    type(keys.value);
    keys.value = "";
  };
  keys.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || takeText());
  keys.addEventListener("compositionend", takeText);
  keys.addEventListener("paste", (event) => {
    event.preventDefault();
    const text = (event.clipboardData?.getData("text") ?? "").replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
    type(screen.bracketedPaste ? `\x1b[200~${text}\x1b[201~` : text);
  });
  view.addEventListener("click", () => getSelection()?.isCollapsed && keys.focus());
  keys.focus();

  const decoder = new TextDecoder();
  let offset = 0;
  await repeat(signal, 200, async () => {
    // The limit keeps the shell from running further ahead than the server can send again after a broken connection.
    for (let before = -1; offset > before; ) {
      before = offset;
      const target = `${process}/stdout?follow=true&offset=${offset}&limit=${WINDOW}`;
      const ended = await read(target, {}, signal, (piece) => {
        offset += piece.length;
        screen.write(decoder.decode(piece, { stream: true }));
        frame ||= requestAnimationFrame(paint);
      });
      if (!ended) return false;
    }
    const status = await call("GET", process);
    return !status.running && status.stdout_bytes <= offset;
  }).catch(unlessOver);
  close();
  keys.remove();
  hint.textContent = "The shell has ended.";
}

/** @param {string} path @param {AbortSignal} signal */
export function terminalCard(path, signal) {
  const place = h("div", { class: "stack tight" });
  const open = button("Open a terminal", async () => {
    open.hidden = true;
    try {
      await runShell(place, path, signal);
    } finally {
      open.hidden = false;
      if (document.activeElement === document.body) open.focus();
    }
  });
  return card("Terminal", place, open);
}
