import { call } from "./api.js";
import { readable } from "./approvals.js";
import { button, card, field, form, h, visible } from "./dom.js";

const MAX_ENTRIES = 500;
const MAX_TEXT = 100_000;

/** @param {string} text */
const tail = (text) => (text.length > MAX_TEXT ? `…${text.slice(-MAX_TEXT)}` : text);

/** Prompts, answers, tool calls and commands, in order. */
export class Conversation {
  #log = h("div", { class: "talk", role: "log", tabindex: "0", "aria-label": "Messages" });
  #empty = h("p", { class: "soft" }, "Nothing has been said yet.");
  /** @type {?HTMLElement} The answer that is still growing. */
  #open = null;
  #text = "";
  /** @type {Map<string, HTMLElement>} */
  #calls = new Map();

  /** @param {string} path */
  constructor(path) {
    const text = h("textarea", { rows: "2", required: "", placeholder: "Ctrl+Enter sends" });
    const send = async () => {
      const sent = text.value;
      await call("POST", `${path}/prompts`, { text: sent });
      // What was typed meanwhile stays.
      if (text.value.startsWith(sent)) text.value = text.value.slice(sent.length);
    };
    this.form = form("Send", send, field("Prompt", text));
    this.stop = button("Interrupt", () => call("POST", `${path}/interrupt`, {}), { hidden: "" });
    this.form.lastElementChild?.append(this.stop);
    this.#log.append(this.#empty);
    this.card = card("Conversation", h("div", { class: "stack" }, this.#log, this.form));
  }

  /** @param {import("./api.js").RunEvent[]} events */
  take(events) {
    const log = this.#log;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    events.forEach((event) => this.#show(event));
    this.#flush();
    while (log.children.length > MAX_ENTRIES) log.firstElementChild?.remove();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  #flush() {
    const text = visible(this.#text);
    if (this.#open && this.#open.textContent !== text) this.#open.textContent = text;
  }

  #close() {
    this.#flush();
    this.#open = null;
    this.#text = "";
  }

  /** @param {HTMLElement} entry */
  #add(entry) {
    this.#empty.remove();
    return this.#log.appendChild(entry);
  }

  /** @param {string} text @param {string} tone */
  #note(text, tone = "soft") {
    this.#add(h("p", { class: tone }, visible(tail(text))));
  }

  /** @param {import("./api.js").RunEvent} event */
  #show({ type, data, actor }) {
    if (type === "message.delta" || type === "message") {
      this.#open ??= this.#add(h("pre"));
      this.#text = tail(type === "message" ? data.text : this.#text + data.text);
      if (type === "message") this.#close();
    } else if (type === "turn.queued") {
      this.#add(h("pre", { class: "prompt" }, visible(tail(data.prompt))));
    } else if (type === "turn.started") {
      this.stop.hidden = false;
    } else if (type === "turn.completed") {
      this.#close();
      this.#calls.clear();
      this.stop.hidden = true;
      if (data.status !== "succeeded") this.#note(`The turn: ${data.error ?? data.status}`, "bad");
      if (data.truncated) this.#note("The turn said more than is kept.");
    } else if (type === "tool.started") {
      const input = readable(tail(data.input));
      const summary = h("summary", { class: "mono" }, `${visible(data.tool)} · ${input.split("\n")[0].slice(0, 200)}`);
      this.#calls.set(data.call, this.#add(h("details", {}, summary, h("pre", {}, input))));
    } else if (type === "tool.finished") {
      const shown = this.#calls.get(data.call);
      shown?.append(h("pre", {}, visible(tail(data.output))));
      if (!data.succeeded) shown?.firstElementChild?.prepend(h("span", { class: "bad" }, "failed "));
    } else if (type === "approval.resolved") {
      const why = data.reason === "answered" ? "" : ` (${data.reason})`;
      this.#note(`${data.decision === "allow" ? "Approved" : "Denied"} by ${actor}${why}`);
    } else if (type === "command.started") {
      const what = data.terminal ? "opened a terminal" : `ran ${data.argv.join(" ").slice(0, 300)}`;
      this.#note(`${actor} ${what}`);
    } else if (type === "notice") {
      this.#note(data.text);
    }
  }
}
