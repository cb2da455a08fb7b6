import { h } from "./dom.js";

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} stamp */
export function time(stamp) {
  const date = new Date(stamp);
  const today = date.toDateString() === new Date().toDateString();
  return h("time", { datetime: stamp, title: stamp }, today ? date.toLocaleTimeString() : date.toLocaleString());
}

/** @param {import("./api.js").Run} run */
export function badge({ state, end_reason: reason }) {
  if (reason === "requested") return h("span", { class: "badge soft" }, "ended");
  if (reason) return h("span", { class: "badge bad" }, `ended: ${reason}`);
  return h("span", { class: `badge ${["ready", "running", "idle"].includes(state) ? "good" : "warn"}` }, state);
}
