// Keeps the conversation in the home folder, so that a run which starts from a snapshot goes on with it.
//
// OpenCode's own data stays out of snapshots, since it can name code for OpenCode to load. This file holds messages
// alone. The agent can write it, which gives it no more than it has by answering.
import { mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

const FILE = "/home/agent/.sandmoat/opencode-conversation.json";
const FORMAT = 1;
const MAX_BYTES = 64 * 1024 * 1024;

const isSummary = ({ info }) => info.role === "assistant" && info.summary && info.finish && !info.error;
const isMessage = (one) => ["user", "assistant"].includes(one?.info?.role) && Array.isArray(one.parts);

function load() {
  const status = statSync(FILE, { throwIfNoEntry: false });
  if (!status) return [];
  if (!status.isFile() || status.size > MAX_BYTES) throw new Error("it is no file of at most 64MiB");
  const { format, messages } = JSON.parse(readFileSync(FILE, "utf8"));
  if (format !== FORMAT || !messages.every(isMessage)) throw new Error("it is not in this release's format");
  return messages;
}

function store(messages) {
  const draft = `${FILE}.new`;
  mkdirSync(dirname(FILE), { recursive: true });
  rmSync(draft, { force: true });
  writeFileSync(draft, JSON.stringify({ format: FORMAT, messages }), { flag: "wx", mode: 0o600 });
  renameSync(draft, FILE);
}

export class Conversation {
  #earlier = []; // From the runs before this one, until a summary takes their place.
  #own = [];
  #notice;

  constructor(notice) {
    this.#notice = notice;
    try {
      this.#earlier = load();
    } catch (error) {
      notice(`the earlier conversation cannot be read from ${FILE}, so this is a new one: ${error.message}`);
    }
  }

  // Takes the messages that OpenCode is about to send to the model, and puts the earlier ones before them.
  extend(messages, { toSummarise }) {
    if (!toSummarise) {
      if (messages.some(isSummary)) this.#earlier = [];
      this.#own = [...messages];
      this.#keep();
    }
    messages.unshift(...structuredClone(this.#earlier));
  }

  // Takes the message that ends a turn.
  finish(answer) {
    if (!this.#own.some(({ info }) => info.id === answer.info.id)) this.#own.push(answer);
    this.#keep();
  }

  #keep() {
    try {
      store([...this.#earlier, ...this.#own]);
    } catch (error) {
      this.#notice(`a snapshot would lack the latest of this conversation: ${error.message}`);
    }
  }
}
