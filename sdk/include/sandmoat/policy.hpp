#pragma once

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/egress.hpp>
#include <sandmoat/guest.hpp>
#include <sandmoat/runtime.hpp>

namespace sandmoat {

/// A run as a policy sees it, with what its template adds. It holds no secret.
struct RunFacts {
  std::string id;
  std::string project;
  std::string template_name;
  std::string harness;
  std::string task;
  std::string agent;
  std::string created_by;
  Labels labels;
  std::vector<std::string> env;  ///< The names of its variables.
  Resources resources;
  Time expires_at;
  std::vector<Rule> allow;
  bool ask_hosts = false;
  std::vector<std::string> credentials;
  std::string model;  ///< Empty for none.
  ServiceGrants services;
  std::string from;  ///< The id of the snapshot that it starts from, or empty.
};

/// What is about to be done. The project's ceiling and the run's grants permit it already.
struct PolicyQuestion {
  enum class Action : std::uint8_t { create_run, update_run, command, prompt, request };
  Action action = Action::create_run;
  std::string actor;  ///< As in the audit trail. For a `request`, it is the run's id.
  RunFacts run;       ///< As it would be afterwards.
  // Each of these is for the action of its name.
  Command command;  ///< Its variables have names, but no values.
  std::string_view prompt;
  OutgoingRequest request;
};

struct PolicyVerdict {
  bool allow = false;
  std::string reason;  ///< For a refusal. The caller or the sandbox is shown its first 1000 bytes.
};

/// Which outgoing requests a policy is asked about.
struct Inspection {
  std::vector<std::string> hosts;   ///< Each is `HOST`, `*.HOST` or `HOST:PORT`. Without a port it means every port.
  std::int64_t max_body = 4 * MiB;  ///< A request to them with a larger body is refused. At most 32 MiB.
};

/// Allows or refuses what a caller or a sandbox is about to do. The host asks each such plugin in turn, and the first
/// refusal stands. It never asks before it ends a run, interrupts work, or takes a grant away.
class PolicyHook : public Plugin {
 public:
  static constexpr const char* kind = "policy";

  /// It may be called before `start`. The answer may depend on the settings, but on nothing else.
  [[nodiscard]] virtual Inspection inspection() const { return {}; }
  /// Called once, before any question. Until then the plugin touches nothing, as it may only be there for `config
  /// check`. `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// Callers and sandboxes choose most of the question. Throwing is a refusal, whose cause goes to the log alone.
  /// `stop` fires when nobody waits any more, and at the latest after a minute. Any later answer is a refusal too.
  virtual PolicyVerdict decide(const PolicyQuestion& question, const std::stop_token& stop) = 0;
};

}  // namespace sandmoat
