// The tools that sandmoat adds. Each runs one of the guest's commands, as bash could.
import { existsSync } from "node:fs";

const text = (description) => ({ type: "string", description });
const name = text("The terminal's name, of letters, digits and dashes");
const until = text("Text to wait for, for up to 30 s. Empty to return as soon as the output pauses");

// Others can start a program, or load code into the browser.
const BROWSER_FLAGS = "--full --text --url --load --fn --name --exact --json --compact --depth --help".split(" ");

export function makeTools(environment) {
  async function run(program, words, { abort }) {
    const options = { env: environment(), cwd: "/workspace", stdin: "ignore", stderr: "pipe", signal: abort };
    const child = Bun.spawn([`/.sandmoat/bin/${program}`, ...words], { ...options, timeout: 120_000 });
    const [out, err] = await Promise.all([child.stdout, child.stderr].map((stream) => new Response(stream).text()));
    if ((await child.exited) !== 0) throw new Error((out + err).trim() || `${program} was stopped`);
    return out || "Done.";
  }
  const terminal = (verb, input, flags, words, context) =>
    run("sandmoat-cli", ["terminal", verb, ...flags, "--", input.name, ...words], context);
  const waiting = (input) => (input.until ? [`--until=${input.until}`] : []);

  return {
    drive_search: {
      description: "Searches the names and contents of the project's lasting files, and gives paths with snippets.",
      args: { query: text("Words, all of which must occur. Double quotes make a phrase, and a last * a prefix") },
      execute: ({ query }, context) => run("sandmoat-cli", ["drive", "search", "--", query], context),
    },
    terminal_open: {
      description: "Opens a terminal that lasts across calls, as for a REPL or a server, and shows its screen.",
      args: { name, command: text("A shell command to run there. Empty for a shell") },
      execute: (input, context) =>
        terminal("open", input, [], input.command ? ["sh", "-c", input.command] : [], context),
    },
    terminal_type: {
      description: "Types text and then presses keys in an open terminal, and shows its screen.",
      args: {
        name,
        text: text("What to type. It may be empty"),
        keys: text("Keys with spaces between them, or none: usually Enter; also C-c, C-d, Escape, Tab, Up, Down"),
        until,
      },
      execute: (input, context) => {
        const keys = (input.keys ?? "Enter").split(" ").flatMap((key) => (key ? [`--key=${key}`] : []));
        return terminal("type", input, ["--no-enter", ...keys, ...waiting(input)], [input.text ?? ""], context);
      },
    },
    terminal_read: {
      description: "Shows an open terminal's screen, and the lines that have scrolled off it since it was last shown.",
      args: { name, until },
      execute: (input, context) => terminal("read", input, waiting(input), [], context),
    },
    terminal_close: {
      description: "Closes a terminal, and ends what runs in it.",
      args: { name },
      execute: (input, context) => terminal("close", input, [], [], context),
    },
    browser: {
      description: `Drives a headless Chromium, which stays open across calls, by one agent-browser command: \
["open", URL], ["snapshot", "-i"] for the page's elements with their @refs, ["click", "@e1"], ["fill", "@e2", TEXT], \
["get", "text", "body"], ["screenshot", FILE], ["close"], or ["--help"] for the rest.`,
      args: { command: { type: "array", items: { type: "string" }, description: "The command's words" } },
      execute: ({ command }, context) => {
        const refused = command.find((word) => /^(--\w|-p$)/.test(word) && !BROWSER_FLAGS.includes(word));
        if (refused) throw new Error(`This tool does not take ${refused}.`);
        return run("agent-browser", command, context);
      },
    },
  };
}

/** Those that could only fail, as a prompt's `tools` takes them. */
export function hiddenTools(binding) {
  const PATH = binding?.env.PATH?.replace("/.sandmoat/bin:", "");
  const has = (program) => Bun.which(program, { PATH }) !== null || existsSync(`/.sandmoat/${program}`);
  const usable = { drive_search: binding?.drive, browser: has("agent-browser") && has("chromium") };
  return Object.fromEntries(Object.keys(usable).flatMap((tool) => (usable[tool] ? [] : [[tool, false]])));
}

/** What the model is told of its grants. */
export function hints(binding) {
  const drive = " Files last on the project's drive, which is `drive:` to rclone; see `sandmoat-cli drive`.";
  const search = " `sandmoat-web-search WORDS` searches the web.";
  const grants = " `sandmoat-cli grants` lists what you may reach.";
  return grants + (binding?.drive ? drive : "") + (binding?.search ? search : "");
}
