// Signing in with a key, or through a provider by OAuth's code flow with PKCE.
import { call, retry, send, showPageAgain } from "./api.js";
import { button, field, form, h } from "./dom.js";
import { keepToken, setKey } from "./session.js";

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
const redirectUri = () => location.origin + location.pathname;

/** @param {string} provider */
async function goToProvider(provider) {
  if (!isSecureContext) throw new Error("Signing in through a provider needs https, or an address on this machine.");
  const url = new URL((await call("GET", `sign-in/${provider}`)).authorization_url);
  const attempt = { provider, state: randomText(), verifier: randomText(), place: location.hash };
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(attempt.verifier));
  url.searchParams.set("redirect_uri", redirectUri());
  url.searchParams.set("state", attempt.state);
  url.searchParams.set("code_challenge", base64url(new Uint8Array(digest)));
  url.searchParams.set("code_challenge_method", "S256");
  sessionStorage.setItem("attempt", JSON.stringify(attempt));
  location.assign(url);
}

/** If a provider has just sent the browser back, takes its code, and returns to the page that was asked for. */
export async function finishSignIn() {
  const given = new URLSearchParams(location.search);
  if (!given.has("code") && !given.has("error")) return;
  const attempt = JSON.parse(sessionStorage.getItem("attempt") ?? "null");
  sessionStorage.removeItem("attempt");
  history.replaceState(null, "", location.pathname + (attempt?.place ?? ""));
  // Without this check, a link could sign the person in as somebody else.
  if (attempt === null || given.get("state") !== attempt.state) {
    throw new Error("That sign-in did not begin in this tab.");
  }
  if (given.has("error")) {
    throw new Error(`The provider refuses: ${given.get("error_description") ?? given.get("error")}`);
  }
  const proof = { code: given.get("code"), code_verifier: attempt.verifier, redirect_uri: redirectUri() };
  keepToken(attempt.provider, await call("POST", `sign-in/${attempt.provider}/token`, proof));
}

/** @param {HTMLElement} page */
export async function showSignIn(page) {
  const key = h("input", { type: "password", required: "", autocomplete: "off", pattern: "[ -~]+" });
  const signIn = async () => {
    await retry(() => send("pools?limit=1", { headers: { Authorization: `Bearer ${key.value.trim()}` } }));
    setKey(key.value.trim());
    showPageAgain();
  };
  const hint = "A project's key, or the one in admin.key in the server's state folder. It stays in this tab.";
  const heading = h("h1", {}, "Sign in");
  const keyForm = form("Sign in", signIn, heading, field("Key", key), h("p", { class: "soft" }, hint));
  page.append(h("section", { class: "narrow" }, keyForm));
  key.focus();
  /** @type {{name: string}[]} */
  const providers = (await call("GET", "sign-in")).items;
  const label = (/** @type {string} */ name) => `Continue with ${providers.length === 1 ? "single sign-on" : name}`;
  heading.after(...providers.map(({ name }) => h("p", {}, button(label(name), () => goToProvider(name)))));
}
