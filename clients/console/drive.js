// A project's drive. A file is only ever saved, and never shown as a page.
import { all, call, retry, send, unlessMissing } from "./api.js";
import { button, confirmed, h, offer, row, table, visible } from "./dom.js";
import { size, time } from "./format.js";

/** @typedef {{name: string, path: string, type: string, size: number, modified: string, snippet?: string}} Entry */

/** @param {string[]} names */
function encode(names) {
  if (names.some((name) => name === "." || name === "..")) throw new Error("a path cannot have . or .. in it");
  return names.filter(Boolean).map(encodeURIComponent).join("/");
}

/** @param {string} target @param {string} name */
async function download(target, name) {
  const bytes = await retry(async () => (await send(target)).blob());
  const url = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}

/** @param {HTMLElement} page @param {string[]} place The project, and then the folder. */
export async function showDrive(page, [asked, ...folder]) {
  const title = h("h1", { tabindex: "-1", class: "grow" }, "Drive");
  const projects = h("select", { "aria-label": "Project" });
  page.append(h("div", { class: "row" }, title, projects));
  offer(projects, (await all("projects")).map((one) => one.id), asked ?? "default");
  projects.addEventListener("change", () => (location.hash = `#/drive/${projects.value}`));
  const project = projects.value;
  if (asked && asked !== project) throw new Error(`there is no project ${asked}`);
  const target = (/** @type {string[]} */ names) => `projects/${project}/drive/${encode(names)}`;
  const link = (/** @type {string} */ text, /** @type {string[]} */ names) =>
    h("a", { href: `#/drive/${project}/${encode(names)}` }, visible(text));

  const [entries, status] = [h("tbody"), h("p", { class: "soft", role: "status" })];
  const words = h("input", { type: "search", "aria-label": "Words to search for", maxlength: "256" });

  /** @param {Entry} entry */
  const entryRow = (entry) => {
    const names = entry.path.split("/");
    const name = visible(entry.snippet === undefined ? entry.name : entry.path);
    const isFolder = entry.type === "folder";
    const remove = async () => {
      if (!(await confirmed(`Delete ${name}${isFolder ? " and all in it" : ""}?`, "Delete it"))) return;
      await call("DELETE", target(names) + (isFolder ? "/?recursive=true" : "")).catch(unlessMissing);
      await load();
      title.focus();
    };
    const actions = h("div", { class: "row" },
      !isFolder && button("Download", () => download(target(names), entry.name), { "aria-label": `Download ${name}` }),
      button("Delete", remove, { "aria-label": `Delete ${name}` }));
    const snippet = h("p", { class: "soft" }, visible(entry.snippet ?? ""));
    const first = h("div", {}, isFolder ? link(`${name}/`, names) : name, snippet);
    return row(first, isFolder ? "" : size(entry.size), time(entry.modified), actions);
  };

  let next = "";
  const more = button("Show more", () => load(next), { hidden: "" });
  const load = async (cursor = "") => {
    const query = new URLSearchParams({ ...(cursor && { cursor }), ...(words.value && { search: words.value }) });
    const listed = await call("GET", `${target(folder).replace(/\/?$/, "/")}?${query}`);
    if (!cursor) entries.replaceChildren();
    entries.append(...listed.items.map(entryRow));
    more.hidden = !(next = listed.next);
    const used = listed.usage ? `${size(listed.usage.bytes)} of ${size(listed.usage.quota)} used.` : "";
    status.textContent = `${entries.children.length === 0 ? "Nothing here. " : ""}${used}`;
  };
  const search = button("Search", () => load());
  words.addEventListener("keydown", (event) => event.key === "Enter" && search.click());

  const picker = h("input", { type: "file", multiple: "", hidden: "" });
  const upload = button("Upload", async () => {
    picker.value = "";
    picker.click();
    await new Promise((resolve) => (picker.onchange = picker.oncancel = resolve));
    for (const file of picker.files ?? []) {
      const place = target([...folder, file.name]);
      const exists = await retry(() => send(place, { method: "HEAD" })).catch(unlessMissing);
      if (exists && !(await confirmed(`Replace ${visible(file.name)}?`, "Replace it"))) continue;
      await retry(() => send(place, { method: "PUT", body: file }));
      await load();
    }
  });

  const steps = folder.filter(Boolean).flatMap((name, index) => [" / ", link(name, folder.slice(0, index + 1))]);
  const crumbs = h("nav", { class: "grow", "aria-label": "Folder" }, link(project, []), ...steps);
  const tools = h("div", { class: "row" }, crumbs, words, search, upload, picker);
  const list = table(["Name", "Size", "Changed", "Actions"], entries);
  await load();
  page.append(h("section", { class: "stack" }, tools, list, h("div", { class: "row" }, more, status)));
}
