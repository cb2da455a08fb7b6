// OpenCode stops a command by its process group, which `timeout` and `setsid` leave. So each command also gets a
// variable with a value of its own, by which the rest can be found.
import { readdirSync, readFileSync } from "node:fs";

const VARIABLE = "SANDMOAT_CALL";
const MAX_SWEEPS = 20;
const marks = new Map();
let lastMark = 0;

export function markCommand(call, env) {
  env[VARIABLE] = String(++lastMark);
  marks.set(call, lastMark);
}

// Returns whether the process had the mark. One that is dead has no variables.
function killIfMarked(pid, mark) {
  try {
    const isMarked = readFileSync(`/proc/${pid}/environ`, "latin1").split("\0").includes(`${VARIABLE}=${mark}`);
    return isMarked && process.kill(Number(pid), "SIGKILL");
  } catch {
    return false; // It has exited meanwhile, or it is no command's.
  }
}

// A command that exited by itself keeps its background jobs.
export function commandEnded(call, wasStopped) {
  const mark = marks.get(call);
  if (!marks.delete(call) || !wasStopped) return;
  // A process may start another while the list is read.
  for (let sweep = 0; sweep < MAX_SWEEPS; ++sweep) {
    if (readdirSync("/proc").filter((name) => /^\d+$/.test(name) && killIfMarked(name, mark)).length === 0) return;
  }
}
