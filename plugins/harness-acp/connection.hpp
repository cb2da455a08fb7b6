#pragma once

#include <sandmoat/agent_process.hpp>

#include "options.hpp"

namespace sandmoat::acp {

/// Hears what an agent says by itself. This base ignores its news, and declines its questions.
class Client : public Interface {
 public:
  virtual void update(const Json& /*update*/) {}
  /// Returns the id of the option that is chosen, or null for none.
  virtual Json choose(const Json& /*permission_request*/) { return {}; }
};

/// The agent has answered a request with an error. It is still usable.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& message) : Error(code::sandbox_failed, message) {}
};

/// JSON-RPC with one agent's process, a message to a line.
class Connection : public AgentProcess {
 public:
  using AgentProcess::AgentProcess;

  /// Returns the request's id. Sending is never interrupted, because half a message would corrupt the next one.
  std::int64_t request(const char* method, const Json& parameters);
  void notify(const char* method, const Json& parameters);
  /// Serves the agent until it has answered the request `id`, and returns the result.
  Json await_result(std::int64_t id, Client& client, const std::stop_token& stop);
  /// Both of these, for a request during which the agent has nothing to say that matters.
  Json call(const char* method, const Json& parameters, const std::stop_token& stop);

 private:
  void send(Json message);
  void serve(const Json& message, Client& client);

  std::int64_t last_id_ = 0;
};

}  // namespace sandmoat::acp
