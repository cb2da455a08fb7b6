#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// How a turn is shown. All that comes from the sandbox has its control characters escaped.
enum class TurnView : std::uint8_t {
  work,    ///< The agent's words on stdout, and its tools on stderr.
  events,  ///< Each event as a line of JSON.
  nothing,
};

struct FollowedTurn {
  Json turn;
  bool stdout_closed = false;  ///< The reader of stdout went away, so the turn was interrupted.
};

/// Shows a turn until it has completed, and returns its record. `stop` interrupts it. Approvals are asked at the
/// terminal. Without one they are left to the API, or refused if the host is this command's own.
FollowedTurn follow_turn(const Client& client, const std::string& run, const std::string& turn, TurnView view,
                         const std::stop_token& stop);

/// Says why a turn did not succeed, and returns the exit status for it.
int report_turn(const FollowedTurn& followed);

}  // namespace sandmoat::cli
