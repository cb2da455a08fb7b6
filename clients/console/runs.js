// The front page: runs, pools, and the form that starts a run.
import { all, call, repeat } from "./api.js";
import { button, card, field, form, h, offer, refill, report, row, table, visible } from "./dom.js";
import { badge, time } from "./format.js";

const LIVING = ["bound", "on_demand", "identity_live", "ready", "running", "idle"];

function startForm() {
  const [project, template] = [h("select"), h("select")];
  const drive = h("select");
  offer(drive, ["none", "read", "write"]);
  const task = h("input", { maxlength: "1024" });
  const allow = h("input", { placeholder: "pypi.org *.example.com" });
  const tools = h("input", { placeholder: "bash=ask" });
  const [memory, deadline] = [h("input", { placeholder: "512MiB" }), h("input", { placeholder: "30m" })];
  const prompt = h("textarea", { rows: "3" });
  const words = (/** @type {HTMLInputElement} */ input) => input.value.split(/[\s,]+/).filter(Boolean);

  const loadTemplates = async () =>
    offer(template, (await all(`projects/${project.value}/templates`)).map((one) => one.name));
  project.addEventListener("change", () => loadTemplates().catch(report));
  const loaded = all("projects").then((projects) => {
    offer(project, projects.map((one) => one.id));
    return loadTemplates();
  });
  loaded.catch(report);

  // If the first prompt fails, the next try of the same form goes to the run that was made.
  let made = { request: "", id: "" };
  const start = async () => {
    await loaded;
    const wanted = {
      project: project.value,
      template: template.value,
      task: task.value,
      drive: drive.value,
      allow: words(allow),
      tools: Object.fromEntries(words(tools).map((word) => [word.split("=")[0], word.split("=")[1] ?? ""])),
      limits: { memory: memory.value || undefined, deadline: deadline.value || undefined },
    };
    const request = JSON.stringify(wanted);
    const reusable = made.request === request && (await call("GET", `runs/${made.id}`)).end_reason === null;
    if (!reusable) made = { request, id: (await call("POST", "runs", wanted)).id };
    if (prompt.value.trim()) await call("POST", `runs/${made.id}/prompts`, { text: prompt.value });
    location.hash = `#/runs/${made.id}`;
  };
  const fields = Object.entries({
    Task: task, Project: project, Template: template, Drive: drive,
    "Allowed hosts": allow, "Tool policy": tools, Memory: memory, Deadline: deadline,
  }).map(([label, control]) => field(label, control));
  const hint = h("p", { class: "soft" }, "What you leave empty is as the template says.");
  return form("Start run", start, h("div", { class: "fields" }, ...fields), field("First prompt", prompt), hint);
}

/** @param {import("./api.js").Run} run */
function runRow(run) {
  const link = h("a", { href: `#/runs/${run.id}`, class: "mono", "data-key": run.id }, run.id);
  return row(link, badge(run), visible(run.task ?? ""), run.project, run.template, time(run.created_at));
}

/** @param {{project: string, template: string, ready: number, size: number, error: ?string}} pool */
const poolRow = ({ project, template, ready, size, error }) =>
  row(project, template, `${ready} of ${size}`, h("span", { class: "bad" }, visible(error ?? "")));

/** @param {HTMLElement} page @param {AbortSignal} signal */
export function showRuns(page, signal) {
  const [runs, pools] = [h("tbody"), h("tbody")];
  const starter = card("New run");
  starter.hidden = true;
  const toggle = button("New run", () => {
    if (!starter.querySelector("form")) starter.append(startForm());
    starter.hidden = !starter.hidden;
    toggle.ariaExpanded = `${!starter.hidden}`;
    starter.querySelector("input")?.focus();
  }, { "aria-expanded": "false" });
  const living = h("input", { type: "checkbox" });
  const empty = h("p", { class: "soft", hidden: "" }, "No runs to show.");
  const poolCard = card("Warm pools", table(["Project", "Template", "Ready", "Problem"], pools));
  poolCard.hidden = true;

  let limit = 50;
  const more = button("Show more", () => ((limit = Math.min(1000, limit * 3)), refresh()), { hidden: "" });
  const refresh = async () => {
    const states = living.checked ? LIVING.map((state) => `&state=${state}`).join("") : "";
    const [listed, warm] = await Promise.all([call("GET", `runs?limit=${limit}${states}`), all("pools")]);
    refill(runs, listed.items.map(runRow));
    refill(pools, warm.map(poolRow));
    empty.hidden = listed.items.length > 0;
    more.hidden = listed.next === null || limit === 1000;
    poolCard.hidden = warm.length === 0;
  };
  living.addEventListener("change", () => refresh().catch(report));

  const title = h("h1", { tabindex: "-1", class: "grow" }, "Runs");
  const list = table(["Run", "State", "Task", "Project", "Template", "Started"], runs);
  page.append(
    h("div", { class: "row" }, title, h("label", { class: "row" }, living, "Living only"), toggle),
    starter,
    poolCard,
    card("Newest first", list, empty, more),
  );
  return repeat(signal, 1500, refresh);
}
