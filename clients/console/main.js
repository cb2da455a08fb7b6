// Chooses the page by the address's fragment.
import { hasKey, retry, send, setKey } from "./api.js";
import { field, find, form, guardButtons, h, report } from "./dom.js";
import { showDrive } from "./drive.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";

/** @param {HTMLElement} page */
async function showSignIn(page) {
  const key = h("input", { type: "password", required: "", autocomplete: "off", pattern: "[ -~]+" });
  const signIn = async () => {
    await retry(() => send("pools?limit=1", { headers: { Authorization: `Bearer ${key.value.trim()}` } }));
    setKey(key.value.trim());
  };
  const hint = "A project's key, or the one in admin.key in the server's state folder. It stays in this tab.";
  const inside = form("Sign in", signIn, h("h1", {}, "Sign in"), field("Key", key), h("p", { class: "soft" }, hint));
  page.append(h("section", { class: "narrow" }, inside));
  key.focus();
}

let leaving = new AbortController();

/** @param {HTMLElement} page @param {string} place @param {AbortSignal} signal */
async function show(page, place, signal) {
  const [first, ...rest] = place.split("/").map(decodeURIComponent);
  if (!hasKey()) return showSignIn(page);
  if (first === "drive") return showDrive(page, rest);
  if (first === "runs" && /^[a-z0-9-]+$/.test(rest[0] ?? "")) return showRun(page, rest[0], signal);
  return showRuns(page, signal);
}

function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const place = location.hash.slice(2);
  const page = h("main");
  find("main").replaceWith(page);
  find("nav").hidden = !hasKey();
  find("#alert").hidden = true;
  find("#offline").textContent = "";
  document.querySelectorAll("nav a").forEach((link, index) => {
    link.ariaCurrent = index === Number(place.startsWith("drive")) ? "page" : null;
  });
  show(page, place, signal).catch((error) => signal.aborted || report(error));
  const heading = page.querySelector("h1");
  document.title = `${heading?.textContent ?? ""} · sandmoat`;
  if (hasKey()) heading?.focus();
}

find("#sign-out").addEventListener("click", () => setKey(null));
find("#alert button").addEventListener("click", () => (find("#alert").hidden = true));
addEventListener("hashchange", route);
guardButtons();
route();
