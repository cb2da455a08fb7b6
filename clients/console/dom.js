// Every node is made here, and text goes in as text. The page's policy forbids the ways that parse HTML.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** Shows the characters that could hide text or reorder it. @param {string} text */
export function visible(text) {
  const escape = (/** @type {string} */ one) => `\\u{${one.codePointAt(0)?.toString(16)}}`;
  return text.replaceAll("\r\n", "\n").replace(/(?![\n\t\u200d])[\p{Cc}\p{Cf}]/gu, escape);
}

/** @param {unknown} error */
export function report(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  find("#alert").hidden = false;
  find("#alert span").textContent = visible(error instanceof Error ? error.message : String(error));
}

/** A control stays enabled while it is busy, since it would lose the focus otherwise.
 * @param {HTMLElement} control @param {() => unknown} action */
async function perform(control, action) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  find("#alert").hidden = true;
  try {
    await action();
  } catch (error) {
    report(error);
  }
  control.ariaBusy = "false";
}

/** @param {string} label @param {() => unknown} action @param {Record<string, string>} attributes */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", () => perform(element, action));
  return element;
}

const SETTLING = 800;

/** Keeps one gesture from pressing two buttons. The rest of a double click and the repeats of a held key press nothing.
 * A button with a name in `data-guard` also ignores the pointer just after it has appeared or moved. */
export function guardButtons() {
  /** @param {Event} event */
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) ignore(event);
  }, { capture: true });
  addEventListener("keydown", (event) => {
    const types = event.target instanceof HTMLTextAreaElement && !event.ctrlKey && !event.metaKey;
    if (event.repeat && event.key === "Enter" && !types) ignore(event);
  }, { capture: true });

  /** @type {Map<string, {place: string, until: number}>} */
  let known = new Map();
  /** @param {boolean} byPerson Whether whatever has moved did so because the person scrolled. */
  const measure = (byPerson) => {
    const [before, now] = [known, performance.now()];
    known = new Map();
    for (const guarded of document.querySelectorAll("[data-guard]")) {
      const name = guarded.getAttribute("data-guard") ?? "";
      const { x, y } = guarded.getBoundingClientRect();
      const [place, last] = [`${x} ${y}`, before.get(name)];
      const until = last && (byPerson || last.place === place) ? last.until : now + SETTLING;
      known.set(name, { place, until });
      guarded.getAnimations().forEach((animation) => animation.cancel());
      if (until > now) guarded.animate({ pointerEvents: ["none", "none"], opacity: [0.6, 0.6] }, until - now);
    }
  };
  const changes = { subtree: true, childList: true, attributes: true };
  new MutationObserver(() => measure(false)).observe(document.body, changes);
  addEventListener("scroll", () => measure(true), { capture: true });
}

/** @param {string} label @param {() => unknown} action @param {Child[]} children */
export function form(label, action, ...children) {
  const submit = h("button", { class: "primary" }, label);
  const element = h("form", {}, ...children, h("div", { class: "row" }, submit));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    perform(submit, action);
  });
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  return element;
}

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", {}, h("span", {}, label), control);

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { "aria-label": title }, h("h2", { tabindex: "-1" }, title), ...children);

/** @param {string[]} headings @param {HTMLElement} body */
export const table = (headings, body) =>
  h("table", {}, h("thead", {}, h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)))), body);

/** @param {Child[]} cells */
export const row = (...cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell)));

/** @param {HTMLSelectElement} select @param {string[]} names @param {string} chosen */
export function offer(select, names, chosen = "default") {
  select.replaceChildren(...names.map((name) => h("option", {}, name)));
  if (names.includes(chosen)) select.value = chosen;
}

/** Replaces what has changed. The focus stays on the control with the same `data-key`.
 * @param {HTMLElement} parent @param {HTMLElement[]} children */
export function refill(parent, children) {
  const old = [...parent.children];
  if (old.length === children.length && old.every((child, index) => child.isEqualNode(children[index]))) return;
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  parent.replaceChildren(...children);
  if (!key) return;
  const again = parent.querySelector(`[data-key="${CSS.escape(key)}"]`) ?? parent.closest("section")?.firstElementChild;
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @param {string} question @param {string} label @returns {Promise<boolean>} */
export function confirmed(question, label) {
  const yes = h("button", { value: "yes", class: "bad", "data-guard": question }, label);
  const choices = [h("button", {}, "Cancel"), yes];
  const inside = h("form", { method: "dialog" }, h("p", {}, question), h("div", { class: "row" }, ...choices));
  const dialog = h("dialog", { "aria-label": label }, inside);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
