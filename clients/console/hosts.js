import { call } from "./api.js";
import { button, card, h, refill, visible } from "./dom.js";

const MAX_HOSTS = 200;

/** @typedef {{name: string, count: number, detail: string, grantable: boolean}} Tally */

/** What the gateway let through and refused. */
export class Hosts {
  /** @type {Map<string, Tally>} */
  #allowed = new Map();
  /** @type {Map<string, Tally>} */
  #refused = new Map();
  /** @type {?import("./api.js").Run} */
  #run = null;
  #lists = [h("ul", { class: "hosts", "aria-label": "Refused" }), h("ul", { class: "hosts", "aria-label": "Allowed" })];
  /** @type {Promise<unknown>} Each change replaces the whole list, so they take turns. */
  #changing = Promise.resolve();
  card = card("Hosts", h("h3", {}, "Refused"), this.#lists[0], h("h3", {}, "Allowed"), this.#lists[1]);

  /** @param {string} path @param {(run: import("./api.js").Run) => void} changed */
  constructor(path, changed) {
    this.path = path;
    this.changed = changed;
  }

  /** @param {import("./api.js").RunEvent[]} events */
  take(events) {
    for (const { type, data } of events.filter((event) => event.type.startsWith("egress."))) {
      const tallies = type === "egress.allowed" ? this.#allowed : this.#refused;
      const host = data.host && ([80, 443, undefined].includes(data.port) ? data.host : `${data.host}:${data.port}`);
      const name = (data.model && `model ${data.model}`) || (data.service && `service ${data.service}`) || host;
      const key = name && (tallies.size < MAX_HOSTS || tallies.has(name)) ? name : "(others)";
      const count = (tallies.get(key)?.count ?? 0) + data.count;
      const grantable = key === host && data.reason === "not_allowed";
      tallies.set(key, { name: key, count, detail: grantable ? "" : (data.detail ?? ""), grantable });
    }
    if (this.#run) this.show(this.#run);
  }

  /** @param {string} host */
  #allow(host) {
    const change = async () => {
      const { allow } = await call("GET", this.path);
      this.changed(await call("PATCH", this.path, { allow: [...allow, host] }));
    };
    return (this.#changing = this.#changing.then(change, change));
  }

  /** @param {import("./api.js").Run} run */
  show(run) {
    this.#run = run;
    const rules = [...run.template_allow, ...run.allow];
    /** @param {Tally} tally @param {import("./dom.js").Child} last */
    const item = ({ name, count, detail }, last = null) =>
      h("li", {},
        h("div", { class: "row" },
          h("span", { class: "mono grow" }, visible(name)),
          h("span", { class: "soft" }, `${count}×`),
          last),
        detail && h("p", { class: "soft" }, visible(detail)));
    const refused = [...this.#refused.values()].map((tally) => {
      const { name } = tally;
      if (!tally.grantable) return item(tally);
      if (rules.some((rule) => rule.host === name && !rule.methods && !rule.paths)) {
        return item(tally, h("span", { class: "good" }, "now allowed"));
      }
      const attributes = { "aria-label": `Allow ${visible(name)}`, "data-key": name, "data-guard": `allow ${name}` };
      return item(tally, !run.end_reason && button("Allow", () => this.#allow(name), attributes));
    });
    const unused = [...new Set(rules.map((rule) => rule.host))].filter((name) => !this.#allowed.has(name));
    const allowed = [
      ...[...this.#allowed.values()].map((tally) => item(tally)),
      ...unused.map((name) => h("li", { class: "mono" }, visible(name))),
    ];
    [refused, allowed].forEach((items, index) => {
      refill(this.#lists[index], items.length > 0 ? items : [h("li", { class: "soft" }, "None")]);
    });
  }
}
