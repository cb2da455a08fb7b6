// One run. Its events are the source of all but the record and its usage.
import { call, follow, repeat } from "./api.js";
import { Approvals } from "./approvals.js";
import { Conversation } from "./conversation.js";
import { button, card, confirmed, h, refill, report, visible } from "./dom.js";
import { badge, size, time } from "./format.js";
import { Hosts } from "./hosts.js";
import { terminalCard } from "./terminal.js";

const MAX_STATES = 20;

/** @param {Record<string, import("./dom.js").Child>} facts */
const definitions = (facts) =>
  Object.entries(facts).flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : []));

/** @param {import("./api.js").Run} run */
function usageOf({ usage, limits, max_tokens: budget, model }) {
  return definitions({
    "CPU time": `${usage.cpu_seconds.toFixed(1)} s`,
    "Peak memory": `${size(usage.memory_peak)} of ${size(limits.memory)}`,
    Tokens: model && `${usage.input_tokens.toLocaleString()} in, ${usage.output_tokens.toLocaleString()} out`,
    "Token budget": budget !== null && budget.toLocaleString(),
    "Limits reached": usage.limits_reached.join(", "),
  });
}

/** @param {import("./api.js").Run} run */
function detailsOf(run) {
  return definitions({
    Project: run.project,
    Template: run.template,
    Harness: run.harness,
    Sandbox: run.source === "pool" ? "from the pool" : "on demand",
    Identity: run.identity,
    "Weaker modes": run.degraded.join(", "),
    Deadline: !run.end_reason && time(run.expires_at),
    Ended: run.end_reason && visible(run.end_detail ?? run.end_reason),
  });
}

/** @param {HTMLElement} page @param {string} id @param {AbortSignal} signal */
export async function showRun(page, id, signal) {
  const path = `runs/${id}`;
  const title = h("h1", { tabindex: "-1" }, id);
  const [state, task] = [h("span", { role: "status" }), h("span", { class: "soft grow" })];
  const [timeline, usage, details] = [h("ol", { class: "timeline" }), h("dl"), h("dl")];
  const conversation = new Conversation(path);
  const approvals = new Approvals(path, conversation.card);
  const terminal = terminalCard(path, signal);
  let ended = false;

  /** @param {import("./api.js").Run} run */
  const show = (run) => {
    if (ended && !run.end_reason) return; // A slow answer from before.
    ended = run.end_reason !== null;
    refill(state, [badge(run)]);
    task.textContent = visible(run.task ?? "");
    refill(usage, usageOf(run));
    refill(details, detailsOf(run));
    hosts.show(run);
    end.hidden = conversation.form.hidden = terminal.hidden = approvals.element.hidden = ended;
  };
  const refresh = async () => {
    const run = await call("GET", path);
    show(run);
    return run.state === "deleted";
  };
  const hosts = new Hosts(path, show);
  const end = button("End run", async () => {
    if (!(await confirmed("End this run? Its sandbox and all of its files are deleted.", "End it"))) return;
    show(await call("DELETE", path));
    title.focus();
  }, { class: "bad" });

  page.append(h("div", { class: "row" }, title, state, task, end));
  end.hidden = true;
  await refresh();
  const work = h("div", { class: "stack" }, approvals.element, conversation.card, terminal);
  const facts = h("div", { class: "stack" }, hosts.card, card("Usage", usage), card("Details", details));
  page.append(card("Timeline", timeline), h("div", { class: "columns" }, work, facts));

  /** @param {import("./api.js").RunEvent} event */
  const mark = (event) => {
    timeline.append(h("li", {}, event.data.state, time(event.time)));
    if (timeline.children.length <= MAX_STATES) return;
    timeline.children[5].remove();
    timeline.children[4].replaceChildren("…");
  };
  const following = follow(`${path}/events`, signal, (events) => {
    conversation.take(events);
    approvals.take(events);
    hosts.take(events);
    const states = events.filter((event) => event.type === "state");
    states.forEach(mark);
    if (states.length > 0) refresh().catch(report);
  });
  await Promise.all([following, repeat(signal, 2000, refresh)]);
}
