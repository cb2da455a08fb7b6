#pragma once

#include "cli/client.hpp"
#include "cli/exit_status.hpp"

/// Tells the user how a run or a process ended, and which limits it reached.
namespace sandmoat::cli {

/// A line for each limit that a run has reached. One that is among `earlier` is left out, unless `process` reached it
/// again.
std::vector<std::string> limit_lines(const Json& run, const Json& earlier, const Json& process = Json::object());
/// The names of the processes that a finished one has left behind. Empty if there are none.
std::string left_running(const Json& process);

/// Says why a run ended while work was going on in it, and returns the exit status for that.
int report_ending(const Json& run);

/// The record of a run whose sandbox stopped answering. Waits a few seconds for the record to say why: connections
/// break a moment before the run has ended, and Kubernetes takes seconds to give the reason.
Json await_ending(const Client& client, const std::string& id);

/// Does `work`, which returns an exit status. If it fails because the run has ended, reports that ending instead.
int unless_run_ends(const Client& client, const std::string& id, const std::function<int()>& work);

/// Returns the exit status for a finished process, and names the limits that it ran into. `earlier` are those that the
/// run had reached before.
int report_process(const Client& client, const std::string& id, const Json& earlier, const Json& process);

}  // namespace sandmoat::cli
