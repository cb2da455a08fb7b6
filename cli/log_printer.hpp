#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// For an item of a run's `/commands`: a few words such as "running" or "exited 1".
std::string status_of_command(const Json& command);

/// The same item's arguments, as they would be typed, and cut to a length.
std::string command_line(const Json& command);

/// Prints the kept output of a run's commands, or of one of them: stdout on stdout, and stderr on stderr. Lines on
/// stderr say whose output follows, how each command ended, and what is missing. On a terminal, control characters are
/// escaped.
class LogPrinter {
 public:
  LogPrinter(const Client& client, const std::string& run, std::optional<std::string> process);

  /// Prints what has come since the last call.
  void print_news();

  /// Whether the one command that was asked for has ended.
  [[nodiscard]] bool is_complete() const { return process_ && cursor_ > 0 && running_.empty(); }

  /// Says so if there was nothing to print. Throws if the command that was asked for does not exist.
  void finish();

 private:
  using Offsets = std::array<std::uint64_t, 2>;

  void print_command(const Json& command, Offsets printed, bool is_new);
  void note(const std::string& line);

  const Client& client_;
  std::string route_;
  std::optional<std::string> process_;
  std::int64_t cursor_ = 0;                  // The `seq` of the last command that was seen.
  std::map<std::int64_t, Offsets> running_;  // By `seq`.
  std::string current_;                      // The command whose output was printed last.
  bool in_line_ = false;                     // What is on the terminal, or on stderr, does not end a line.
};

}  // namespace sandmoat::cli
