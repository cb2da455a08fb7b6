// The host's end inside OpenCode. It takes orders on stdin and reports on stdout, one JSON object to a line, and lets
// no tool run until the host has permitted that call. bridge.hpp lists the messages.
import { dlopen } from "bun:ffi";
import { readdirSync, statSync, writeSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { createInterface } from "node:readline";

import { Conversation } from "../conversation.js";
import { commandEnded, markCommand } from "../offspring.js";
import { stubModel } from "../stub-model.js";
import { hiddenTools, hints, makeTools } from "../tools.js";

const WORKSPACE = "/workspace";
const MAX_TEXT = 256 * 1024 + 1; // One more than the host keeps, so that it sees the cut.
const MAX_RETRIES = 4;
const MAX_WAIT = 120;
const CONNECTOR_TIMEOUT = 10 * 60 * 1000;
const PACKAGES = { chat: "@ai-sdk/openai-compatible", responses: "@ai-sdk/openai", messages: "@ai-sdk/anthropic" };
const PATHS = { bash: "workdir", glob: "path", grep: "path", read: "filePath", write: "filePath", edit: "filePath" };
const SURROUNDINGS = `You are in a throwaway sandbox. The user's files are in ${WORKSPACE}. What you leave in \
${WORKSPACE}/out is returned to them. Only some hosts can be reached; if one is refused, say which, and do not look \
for a way round.`;

const { models, pooled, pulse } = JSON.parse(process.env.SANDMOAT_OPENCODE);
const instructions = [];
const verdicts = new Map();
let client;
let binding;
let session;
let conversation;
let summarising; // The session for which OpenCode is about to ask for a summary.
let turn;
let lastRequest = 0;

function report(type, members = {}) {
  const cut = (_, value) => (typeof value === "string" ? value.slice(0, MAX_TEXT).toWellFormed() : value);
  let bytes = Buffer.from(`\n@sandmoat ${JSON.stringify({ type, turn: turn?.id, ...members }, cut)}\n`);
  while (bytes.length > 0) {
    try {
      bytes = bytes.subarray(writeSync(1, bytes));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Bun.sleepSync(1);
    }
  }
}

// The agent's code has the same uid. This keeps it from this process's memory, environment, stdin and stdout.
function forbidTracing() {
  const PR_SET_DUMPABLE = 4;
  const { symbols } = dlopen("libc.so.6", { prctl: { args: ["i32", "u64"], returns: "i32" } });
  if (symbols.prctl(PR_SET_DUMPABLE, 0) !== 0) throw new Error("cannot forbid tracing");
}

async function data(request) {
  const { data, error } = await request;
  if (error) throw new Error(error.data?.message ?? JSON.stringify(error));
  return data;
}

const newSession = async () => (await data(client.session.create({ body: { title: "sandmoat" } }))).id;

function ask(id, { name, model }, text) {
  const body = { model: { providerID: `sandmoat-${name}`, modelID: model }, parts: [{ type: "text", text }] };
  body.tools = hiddenTools(binding);
  return data(client.session.prompt({ path: { id }, body }));
}

const stub = { name: "_stub", format: "chat", model: "stub", url: "http://127.0.0.1:1", context: 99_999, output: 999 };

// One turn in each format loads and compiles all that a real one needs.
async function warmUp() {
  const real = globalThis.fetch;
  const isModel = (url) => [stub, ...models].some((model) => String(url).startsWith(model.url));
  globalThis.fetch = (url, options) => (isModel(url) ? stubModel(url, options) : real(url, options));
  for (const model of new Map([stub, ...models].map((one) => [one.format, one])).values()) {
    const id = await newSession();
    const { info } = await ask(id, model, "Warm up.");
    if (info.error) throw new Error(`warming up failed: ${JSON.stringify(info.error)}`);
  }
  globalThis.fetch = real;
}

function addInstructions(folder) {
  const path = resolve(folder, "AGENTS.md");
  try {
    if (statSync(path).isFile() && !instructions.includes(path) && instructions.length < 50) instructions.push(path);
  } catch {
    // It has none.
  }
}

// `--in ./repo` puts a checkout one level down. Deeper ones count once a tool has gone near them.
function findInstructions() {
  for (const name of [".", ...readdirSync(WORKSPACE).slice(0, 1000)]) addInstructions(resolve(WORKSPACE, name));
}

function failureOf({ error, finish }) {
  if (error) {
    const status = error.data?.statusCode ? ` ${error.data.statusCode}` : "";
    return `${error.name === "APIError" ? `the model answered${status}` : error.name}: ${error.data?.message ?? ""}`;
  }
  if (finish === "length") return "the model's answer was cut off at its limit on output";
  return finish === "stop" ? undefined : `the model's answer ended early: ${finish ?? "it gave no reason"}`;
}

// One that is down is tried again at each turn.
async function connect() {
  const attach = async (connector) => {
    const name = `mcp_${connector}`;
    const url = `${binding.env.SANDMOAT_GATEWAY}/connectors/${connector}`;
    const config = { type: "remote", url, oauth: false, timeout: CONNECTOR_TIMEOUT };
    const { status, error } = (await data(client.mcp.add({ body: { name, config } })))[name];
    if (status !== "connected") report("notice", { text: `the connector ${connector} cannot be used: ${error}` });
  };
  if (binding.connectors.length === 0) return;
  const known = await data(client.mcp.status());
  await Promise.all(binding.connectors.filter((name) => known[`mcp_${name}`]?.status !== "connected").map(attach));
}

async function runTurn(id, text) {
  const current = { id, texts: new Set(), calls: new Set(), unfinished: 0, stopped: false };
  let finish;
  current.over = new Promise((resolve) => (finish = resolve));
  current.stopping = new Promise((resolve) => (current.wake = resolve));
  const earlier = turn;
  turn = current;
  const beat = setInterval(() => report("pulse"), pulse);
  const result = { text: "" };
  try {
    await earlier?.over;
    findInstructions();
    session ??= await newSession();
    conversation ??= new Conversation((text) => report("notice", { text }));
    await Promise.race([connect(), current.stopping]);
    if (!current.stopped) {
      const { info, parts } = await ask(session, binding.model, text);
      conversation.finish({ info, parts });
      result.text = parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
      result.error = current.error ?? failureOf(info);
    }
  } catch (error) {
    result.error = current.error ?? error.message;
  }
  // Events follow the answer by a moment.
  await new Promise((resolve) => setImmediate(resolve));
  clearInterval(beat);
  for (const call of current.calls) commandEnded(call, true);
  report("done", { turn: id, ...result });
  current.ended = true;
  finish();
}

// An abort does nothing to a prompt that has not reached its loop yet, so it is repeated.
async function stop(current) {
  if (!current || current.stopped) return;
  current.stopped = true;
  current.wake();
  for (const settle of verdicts.values()) settle({ allowed: false, message: "The turn was interrupted." });
  while (!current.ended) {
    if (session) await client.session.abort({ path: { id: session } });
    await Promise.race([current.over, Bun.sleep(200)]);
  }
}

function obey(order) {
  if (order.type === "bind") binding = { ...order, model: models.find(({ name }) => name === order.model) };
  if (order.type === "verdict") verdicts.get(order.request)?.(order);
  if (order.type === "interrupt" || order.type === "prompt") stop(turn);
  if (order.type === "prompt") runTurn(order.turn, order.text);
  if (order.type === "ping") report("pong");
}

function fail(error) {
  turn.error ??= error;
  stop(turn);
}

function retrying(attempt, cause, seconds) {
  if (attempt > MAX_RETRIES) return fail(`the model failed ${attempt} times: ${cause}`);
  if (seconds > MAX_WAIT) return fail(`the model asks for a wait of ${seconds} s: ${cause}`);
  report("notice", { text: `trying the model again in ${seconds} s: ${cause}` });
}

function followPart(part) {
  // OpenCode would ask again at once, and for ever.
  if (part.type === "step-finish" && !["stop", "length", "tool-calls", "content-filter"].includes(part.reason)) {
    retrying(++turn.unfinished, "its answer broke off, or was no stream in this API's format", 0);
  } else if (part.type === "step-finish") {
    turn.unfinished = 0;
  }
  if (part.type === "text" && part.sessionID === session && part.time) {
    if (!part.time.end) turn.texts.add(part.id);
    else if (turn.texts.delete(part.id) && part.text) report("message", { text: part.text });
  }
  const { status, output, error, metadata } = part.state ?? {};
  if ((status === "completed" || status === "error") && turn.calls.delete(part.callID)) {
    commandEnded(part.callID, typeof metadata?.exit !== "number");
    const exited = metadata?.exit === undefined || metadata.exit === 0;
    const succeeded = status === "completed" && part.tool !== "invalid" && exited;
    report("tool", { call: part.callID, succeeded, output: output ?? error });
  }
}

function follow({ type, properties }) {
  if (!turn || turn.ended) return;
  if (type === "message.part.updated") followPart(properties.part);
  if (type === "message.part.delta" && turn.texts.has(properties.partID)) report("delta", { text: properties.delta });
  if (type === "session.status" && properties.status.type === "retry") {
    const { attempt, message, next } = properties.status;
    retrying(attempt, message.replace(/^sandmoat: /, ""), Math.max(0, Math.round((next - Date.now()) / 1000)));
  }
  // The host has decided already, and nobody else would answer.
  if (type === "permission.asked") {
    const path = { id: properties.sessionID, permissionID: properties.id };
    client.postSessionIdPermissionsPermissionId({ path, body: { response: "once" } });
  }
}

// OpenCode works in a folder where the agent can put no configuration. Its tools are pointed at the workspace here.
function aim(tool, input) {
  const name = PATHS[tool];
  if (name && (input[name] !== undefined || name !== "filePath")) input[name] = resolve(WORKSPACE, input[name] ?? ".");
  for (let near = input[name]; near?.startsWith(`${WORKSPACE}/`); near = dirname(near)) addInstructions(near);
  if (tool === "apply_patch") {
    const header = /^(\*\*\* (?:Add File|Update File|Delete File|Move to):) *(.*)$/gm;
    const absolute = (_, start, path) => `${start} ${resolve(WORKSPACE, path.trim())}`;
    input.patchText = input.patchText.replace(header, absolute);
  }
}

async function permit({ tool, callID }, { args }) {
  aim(tool, args);
  if (!binding && tool === "bash" && args.command === "true") return; // The stub's one call.
  if (!turn || turn.stopped || turn.ended) throw new Error("No turn is under way.");
  const request = ++lastRequest;
  const verdict = new Promise((settle) => verdicts.set(request, settle));
  turn.calls.add(callID);
  report("permit", { request, call: callID, tool, input: JSON.stringify(args) });
  const { allowed, message } = await verdict;
  verdicts.delete(request);
  if (allowed !== true) throw new Error(message);
}

function configure(config) {
  config.instructions = instructions;
  config.provider = {};
  for (const { name, format, model, url, context, output } of [stub, ...models]) {
    config.provider[`sandmoat-${name}`] = {
      npm: PACKAGES[format],
      options: { baseURL: url, apiKey: "sandmoat" },
      models: { [model]: { tool_call: true, limit: { context, output } } },
    };
  }
  config.enabled_providers = Object.keys(config.provider);
}

async function start() {
  try {
    if (pooled) await warmUp();
    createInterface({ input: process.stdin }).on("line", (line) => obey(JSON.parse(line)));
    report("ready");
  } catch (error) {
    report("failed", { text: error.message });
  }
}

export async function Sandmoat(input) {
  // A second instance is one that somebody else asked the server for.
  if (client) return { "tool.execute.before": () => Promise.reject(new Error("This is not the run's session.")) };
  client = input.client;
  forbidTracing();
  delete process.env.OPENCODE_SERVER_PASSWORD; // The server has read it, and helpers such as rg would inherit it.
  return {
    config: async (config) => {
      configure(config);
      setTimeout(start);
    },
    event: async ({ event }) => follow(event),
    tool: makeTools(() => binding.env),
    "tool.execute.before": permit,
    // A command gets the run's variables, and none of the server's.
    "shell.env": async ({ callID }, output) => {
      for (const name of Object.keys(process.env)) output.env[name] = undefined;
      Object.assign(output.env, binding?.env);
      markCommand(callID, output.env);
    },
    "experimental.session.compacting": async ({ sessionID }) => {
      summarising = sessionID;
    },
    "experimental.chat.messages.transform": async (_, { messages }) => {
      const owner = messages[0]?.info.sessionID ?? summarising;
      const toSummarise = owner === summarising;
      if (toSummarise) summarising = undefined;
      if (session && owner === session) conversation.extend(messages, { toSummarise });
    },
    "experimental.chat.system.transform": async (_, { system }) => {
      const here = /^( {2}(?:Working directory|Workspace root folder): ).*$/gm;
      system[0] = `${system[0].replace(here, `$1${WORKSPACE}`)}\n${SURROUNDINGS}${hints(binding)}`;
    },
  };
}
