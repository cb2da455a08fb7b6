// Chooses the page by the address's fragment.
import { signOut } from "./api.js";
import { find, guardButtons, h, report } from "./dom.js";
import { showDrive } from "./drive.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { hasKey } from "./session.js";
import { finishSignIn, showSignIn } from "./sign-in.js";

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

find("#sign-out").addEventListener("click", signOut);
find("#alert button").addEventListener("click", () => (find("#alert").hidden = true));
addEventListener("hashchange", route);
guardButtons();
finishSignIn().then(route, (error) => {
  route();
  report(error);
});
