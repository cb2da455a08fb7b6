#pragma once

#include "cli/client.hpp"

namespace sandmoat::host::cli {

/// How a turn is shown. All that comes from the sandbox has its control characters escaped.
enum class Showing : std::uint8_t {
  work,    ///< The agent's words on stdout, and its tools on stderr.
  events,  ///< Each event as a line of JSON.
  nothing,
};

struct Followed {
  Json turn;
  bool unread = false;  ///< Whoever read stdout has gone, which interrupted it.
};

/// Shows a turn until it has completed, and returns its record. `stop` interrupts it. Approvals are asked at the
/// terminal. Without one they are left to the API, or refused if the host is this command's own.
Followed follow_turn(const Client& client, const std::string& run, const std::string& turn, Showing showing,
                     const std::stop_token& stop);

/// Says why a turn did not succeed, and returns the exit status for it.
int report_turn(const Followed& followed);

/// The prompt that an argument stands for: itself, or with `-` what is on stdin.
std::string read_prompt(const std::string& argument);

/// A line from stdin, without its end. Empty at the end of the input, and as soon as `give_up` says so.
std::optional<std::string> read_line(const std::function<bool()>& give_up);

}  // namespace sandmoat::host::cli
