#pragma once

#include <functional>

#include <sandmoat/agent_process.hpp>
#include <sandmoat/json.hpp>

namespace sandmoat::opencode {

using json::Json;
using json::text_in;

/// The connection to config/plugin/sandmoat.js, over OpenCode's stdin and stdout. Unlike its HTTP API, that needs no
/// password which a host that takes the run over would have to know. Each message is a JSON object with a `type`.
///   Orders:  bind {env, model, drive, search, connectors}, prompt {turn, text}, verdict {request, allowed, message},
///            interrupt, ping
///   Reports: ready, failed {text}, pong, and with their `turn`: pulse, delta {text}, message {text}, notice {text},
///            permit {request, call, tool, input}, tool {call, succeeded, output}, done {text, error}
class Bridge : public AgentProcess {
 public:
  using AgentProcess::AgentProcess;

  void send(const Json& order, const std::stop_token& stop) { write_line(json::write(order), stop); }
  /// Passes each report to `take` until that returns false.
  void receive(const std::stop_token& stop, const std::function<bool(const Json&)>& take);
  /// Waits until OpenCode prints a line of its own that has `text`.
  void await_line(std::string_view text, const std::stop_token& stop);
};

}  // namespace sandmoat::opencode
