import { call } from "./api.js";
import { button, h, visible } from "./dom.js";
import { time } from "./format.js";

/** A tool's input, with the values of a JSON object unquoted, so that a script reads as it will run.
 * @param {string} input */
export function readable(input) {
  try {
    const parsed = JSON.parse(input);
    if (JSON.stringify(parsed) !== input || input[0] !== "{") return visible(input); // Nothing may be left out.
    const show = (/** @type {unknown} */ value) =>
      typeof value === "string" ? value.replaceAll("\n", "\n    ") : JSON.stringify(value);
    return visible(Object.entries(parsed).map(([name, value]) => `${show(name)}: ${show(value)}`).join("\n"));
  } catch {
    return visible(input);
  }
}

/** The tool calls and hosts that wait for a person. */
export class Approvals {
  element = h("div", { class: "stack", "aria-live": "polite" });
  /** @type {Map<string, HTMLElement>} */
  #waiting = new Map();

  /** @param {string} path @param {HTMLElement} next Gets the focus after an answer. */
  constructor(path, next) {
    this.path = path;
    this.next = next;
  }

  /** @param {import("./api.js").RunEvent[]} events */
  take(events) {
    for (const { type, data } of events) {
      if (type === "approval.requested") this.#add(data);
      if (type === "approval.resolved") this.#remove(data.approval);
      if (type === "turn.completed") this.#removeCalls();
    }
  }

  /** @param {{approval: string, tool: string, input: string, host?: string, masked?: boolean, expires_at: string}}
   * asked */
  #add({ approval, tool, input, host, masked, expires_at: expiry }) {
    const answer = (/** @type {string} */ decision) => () =>
      call("POST", `${this.path}/approvals/${approval}`, { decision });
    const until = h("span", { class: "soft" }, "Denied if not answered by ", time(expiry));
    const choices = [
      button("Approve", answer("allow"), { class: "primary", "data-guard": `approve ${approval}` }),
      button("Deny", answer("deny"), { "data-guard": `deny ${approval}` }),
    ];
    const text = h("pre", { tabindex: "0" }, readable(input));
    const shown = h("section", { class: "ask", "aria-label": "Approval" },
      h("h2", { tabindex: "-1" }, host ? "The run asks to reach a host" : `The agent asks to use ${visible(tool)}`),
      text,
      h("div", { class: "row" }, ...choices, until));
    shown.dataset.about = host ? "host" : "call";
    this.#waiting.set(approval, shown);
    this.element.append(shown);
    if (!masked) return;
    // The event has secrets masked. Only the list has the call as it will run, and nobody should approve less.
    choices[0].hidden = true;
    call("GET", `${this.path}/approvals`).then(({ items }) => {
      const whole = items.find((/** @type {{approval: string}} */ one) => one.approval === approval);
      if (!whole) return;
      text.replaceChildren(readable(whole.input));
      choices[0].hidden = false;
    }, () => text.append("\nThis call could not be read whole. Reload the page to approve it."));
  }

  /** A host belongs to no turn, so it goes on waiting when one ends. */
  #removeCalls() {
    for (const [id, shown] of this.#waiting) {
      if (shown.dataset.about === "call") this.#remove(id);
    }
  }

  /** The focus goes to a heading, so that a second Enter approves nothing. @param {string} id */
  #remove(id) {
    const shown = this.#waiting.get(id);
    const focused = shown?.contains(document.activeElement);
    shown?.remove();
    this.#waiting.delete(id);
    if (focused) (this.element.querySelector("h2") ?? this.next.querySelector("h2"))?.focus();
  }
}
