#pragma once

#include <functional>

#include <nlohmann/json.hpp>

#include <sandmoat/harness.hpp>

#include "watchdog.hpp"

namespace sandmoat::opencode {

using Json = nlohmann::json;

/// The connection to config/plugin/sandmoat.js, over OpenCode's stdin and stdout. Unlike its HTTP API, that needs no
/// password which a host that takes the run over would have to know. Each message is a JSON object with a `type`.
///   Orders:  bind {env, model, drive, search, connectors}, prompt {turn, text}, verdict {request, allowed, message},
///            interrupt, ping
///   Reports: ready, failed {text}, pong, and with their `turn`: pulse, delta {text}, message {text}, notice {text},
///            permit {request, call, tool, input}, tool {call, succeeded, output}, done {text, error}
/// Every call throws `sandbox_failed` if OpenCode has exited, or does nothing for `timeout`.
class Bridge {
 public:
  Bridge(Watchdog& watchdog, Guest& guest, ProcessId process, std::uint64_t offset, Duration timeout)
      : watchdog_(watchdog), guest_(guest), process_(process), offset_(offset), timeout_(timeout) {}

  void send(const Json& order, const std::stop_token& stop);
  /// Passes each report to `take` until that returns false. The time that `take` needs does not count as silence.
  void receive(const std::stop_token& stop, const std::function<bool(const Json&)>& take);
  /// Waits until OpenCode prints a line of its own that has `text`.
  void await_line(std::string_view text, const std::stop_token& stop);

  [[nodiscard]] ProcessId process() const { return process_; }
  /// It grows with each report.
  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  void await_exit(const std::stop_token& stop) { guest_.wait(process_, stop); }
  void kill() { guest_.signal(process_, 9); }

 private:
  void read_lines(const std::stop_token& stop, const std::function<bool(std::string_view)>& take);
  Error exited(const std::stop_token& stop);
  Error silent();

  Watchdog& watchdog_;
  Guest& guest_;
  ProcessId process_;
  std::uint64_t offset_;  // Of the first line that has not been taken.
  Duration timeout_;
  std::string last_output_;
};

/// A member that is text. Empty for anything else, since the sandbox may send anything.
std::string text_in(const Json& report, const char* name);

}  // namespace sandmoat::opencode
