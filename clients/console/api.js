// The public API.
import { find } from "./dom.js";
import { currentKey, hasKey, setKey } from "./session.js";

/**
 * @typedef {{host: string, methods?: string[], paths?: string[]}} Rule
 * @typedef {{id: string, project: string, state: string, source: string, task: ?string, template: string,
 *   harness: string, identity: string, allow: Rule[], template_allow: Rule[], max_tokens: ?number, model: ?string,
 *   limits: {cpu: number, memory: number}, degraded: string[], end_reason: ?string, end_detail: ?string,
 *   usage: {cpu_seconds: number, memory_peak: number, input_tokens: number, output_tokens: number,
 *     limits_reached: string[]}, created_at: string, expires_at: string}} Run
 * @typedef {{seq: number, time: string, type: string, turn: ?string, actor: string, data: any}} RunEvent
 */

/** The server's own answer that it has not done something. Any other failure leaves that open. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

const RETRY_LIMIT_MS = 30_000;
const OFFLINE = "The server does not answer, so this may be out of date. Trying again.";

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const showPageAgain = () => dispatchEvent(new HashChangeEvent("hashchange"));

export function signOut() {
  setKey(null);
  showPageAgain();
}

/** @param {string} path @param {RequestInit & {headers?: Record<string, string>}} options */
export async function send(path, options = {}) {
  const key = await currentKey();
  const headers = { ...(key === null ? {} : { Authorization: `Bearer ${key}` }), ...options.headers };
  const response = await fetch(`v1/${path}`, { ...options, headers, credentials: "omit" });
  if (response.ok) return response;
  if (response.status === 401 && hasKey()) {
    if ((await currentKey()) !== key) throw new Error("the token expired during the call");
    signOut();
  }
  const problem = await response.json().catch(() => ({}));
  if (problem.detail !== undefined) throw new Refusal(response.status, problem.detail);
  // This is a proxy's page, an answer that was cut short, or the answer to a HEAD.
  const detail = `the server answered with status ${response.status}`;
  throw response.status < 500 && response.status !== 429 ? new Refusal(response.status, detail) : new Error(detail);
}

/** Does `step` again while connections break, for up to half a minute. It must be safe to repeat.
 * @template Result @param {() => Promise<Result>} step @returns {Promise<Result>} */
export async function retry(step) {
  let end = Infinity;
  for (let pause = 100; ; pause = Math.min(pause * 2, 2000)) {
    try {
      const result = await step();
      if (end !== Infinity) find("#offline").textContent = "";
      return result;
    } catch (error) {
      end = Math.min(end, Date.now() + RETRY_LIMIT_MS);
      if (error instanceof Refusal || Date.now() > end) throw error;
      find("#offline").textContent = OFFLINE;
    }
    await sleep(pause);
  }
}

/** @type {Map<string, string>} The idempotency keys of POSTs that were given up unanswered, for a person's next try. */
const unanswered = new Map();

/** Makes a call that is carried out once, however often it has to be sent.
 * @param {string} method @param {string} path @param {object} [fields] @returns {Promise<any>} */
export async function call(method, path, fields) {
  const body = fields && JSON.stringify(fields);
  const request = `${path} ${body}`;
  const key = unanswered.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered.delete(request);
  /** @type {Record<string, string>} */
  const headers = method === "POST" ? { "Idempotency-Key": key } : {};
  try {
    return await retry(async () => {
      const response = await send(path, { method, body, headers });
      return response.status === 204 ? null : response.json();
    });
  } catch (error) {
    if (method === "POST" && !(error instanceof Refusal)) unanswered.set(request, key);
    throw error;
  }
}

/** For a `catch` where it is no failure that something is not there. @param {unknown} error */
export function unlessMissing(error) {
  if (error instanceof Refusal && error.status === 404) return null;
  throw error;
}

/** @param {string} path @returns {Promise<any[]>} */
export async function all(path) {
  const items = [];
  for (let cursor = "0"; cursor !== null; ) {
    const page = await call("GET", `${path}?limit=1000&cursor=${cursor}`);
    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}

/** Does `step` again and again until it gives true, through outages too. A refusal ends that.
 * @param {AbortSignal} signal @param {number} pause @param {() => Promise<boolean | void>} step */
export async function repeat(signal, pause, step) {
  while (!signal.aborted) {
    try {
      const done = await step();
      find("#offline").textContent = "";
      if (done) return;
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && error.status < 500 && error.status !== 429) throw error;
      find("#offline").textContent = OFFLINE;
    }
    do await sleep(pause);
    while (document.hidden && !signal.aborted);
  }
}

/** Reads a stream to its end, and gives true. It lets go while the tab is hidden, since all tabs share six connections.
 * @param {string} path @param {Record<string, string>} headers @param {AbortSignal} signal
 * @param {(piece: Uint8Array) => void} take */
export async function read(path, headers, signal, take) {
  const hidden = new AbortController();
  const either = AbortSignal.any([signal, hidden.signal]);
  document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: either });
  try {
    const reader = (await send(path, { headers, signal: either })).body?.getReader();
    find("#offline").textContent = "";
    for (let piece; (piece = (await reader?.read())?.value); ) take(piece);
    return true;
  } catch (error) {
    if (!hidden.signal.aborted) throw error;
    return false;
  } finally {
    hidden.abort();
  }
}

/** Passes on each of a run's events once, up to its last. A stream that ends sooner is opened again.
 * @param {string} path @param {AbortSignal} signal @param {(events: RunEvent[]) => void} take */
export function follow(path, signal, take) {
  let seq = 0;
  let deleted = false;
  return repeat(signal, 1000, async () => {
    const decoder = new TextDecoder();
    let rest = "";
    const headers = { Accept: "text/event-stream", "Last-Event-ID": `${seq}` };
    const ended = await read(`${path}?limit=1000`, headers, signal, (piece) => {
      const lines = (rest + decoder.decode(piece, { stream: true })).split("\n");
      rest = lines.pop() ?? "";
      const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
      seq = events.at(-1)?.seq ?? seq;
      deleted ||= events.some(({ type, data }) => type === "state" && data.state === "deleted");
      take(events);
    });
    return ended && deleted;
  });
}
