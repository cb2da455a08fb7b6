#pragma once

#include <thread>

#include "cli/client.hpp"

/// Putting a run's approvals to the person at the terminal.
namespace sandmoat::cli {

/// Asks about the tool call or host in an `approval.requested`, and sends the answer. Without a `terminal`, which is a
/// descriptor or -1, the approval is left to the API, or refused if the host is this command's own.
void ask_for_approval(const Client& client, const std::string& run, const Json& request, int terminal,
                      const std::stop_token& stop);

/// While it lives, it asks about each host that a run with `ask_hosts` waits for.
class HostQuestions {
 public:
  enum class Terminal : std::uint8_t { ours, another_programs };
  /// `run` is the run's record.
  HostQuestions(const Client& client, const Json& run, Terminal terminal = Terminal::ours);

 private:
  std::jthread thread_;
};

}  // namespace sandmoat::cli
