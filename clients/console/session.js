// The key or the token, which lasts as long as the tab. It is never a cookie, which other ports would be sent.

/** @typedef {{status: string, token: string, refresh_token: ?string, expires_in: ?number}} SignedIn */
/** @typedef {{provider: string, refreshToken: string, renewAt: number}} Renewal */

export const hasKey = () => sessionStorage.getItem("key") !== null;

/** @param {?string} key */
export function setKey(key) {
  sessionStorage.removeItem("renewal");
  if (key === null) sessionStorage.removeItem("key");
  else sessionStorage.setItem("key", key);
}

/** Keeps a provider's token, and what is needed to renew it.
 * @param {string} provider @param {SignedIn} answer @param {?string} earlierRefreshToken */
export function keepToken(provider, answer, earlierRefreshToken = null) {
  setKey(answer.token);
  const refreshToken = answer.refresh_token ?? earlierRefreshToken;
  if (refreshToken === null || answer.expires_in === null) return;
  const life = answer.expires_in * 1000;
  const renewAt = Date.now() + life - Math.min(life / 4, 60_000);
  sessionStorage.setItem("renewal", JSON.stringify({ provider, refreshToken, renewAt }));
}

/** @param {Renewal} renewal */
async function renew({ provider, refreshToken }) {
  const body = JSON.stringify({ refresh_token: refreshToken });
  const response = await fetch(`v1/sign-in/${provider}/token`, { method: "POST", body, credentials: "omit" });
  if (response.status >= 500 || response.status === 429) throw new Error("the sign-in cannot be renewed now");
  const answer = response.ok ? await response.json() : null;
  if (answer === null) sessionStorage.removeItem("renewal");
  else if (hasKey()) keepToken(provider, answer, refreshToken);
}

/** @type {?Promise<void>} Calls share one renewal, since a refresh token may be good only once. */
let renewing = null;

/** The key, or a token that has been renewed if that was due. */
export async function currentKey() {
  /** @type {?Renewal} */
  const renewal = JSON.parse(sessionStorage.getItem("renewal") ?? "null");
  if (renewal !== null && Date.now() >= renewal.renewAt) {
    renewing ??= renew(renewal).finally(() => (renewing = null));
    await renewing;
  }
  return sessionStorage.getItem("key");
}
