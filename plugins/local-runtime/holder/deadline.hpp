#pragma once

namespace sandmoat::local {

/// Kills every process in the agent's container except the guest, which still has the files to serve. It needs no help
/// from inside. The caller is PID 1 of the namespace around it, has a /proc of its own, and may signal the agent.
void kill_commands();

}  // namespace sandmoat::local
