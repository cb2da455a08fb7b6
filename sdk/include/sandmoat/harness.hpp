#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/egress.hpp>
#include <sandmoat/guest.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

/// A model as a sandbox reaches it. The members are those of `Model`.
struct ModelRoute {
  std::string name;
  Model::Api api = Model::Api::openai;
  std::string model;
  std::string url;        ///< Its route at the gateway. Any key will do there.
  bool official = false;  ///< It leads to the provider that the API is named for.
  std::optional<std::int64_t> context_window;
  std::optional<std::int64_t> max_output_tokens;
};

/// What a harness knows when it starts.
struct Preparation {
  bool pooled = false;  ///< No run is waiting, so there is time to warm up. The gateway refuses all till then.
  std::vector<ModelRoute> models;  ///< Those that its run may turn out to have.
  /// In the pool, what `Binding::env` will be for a run that has the model `default` and no variable or service of
  /// its own, but for the run's key.
  Environment usual_env;
};

/// What a harness learns only when its sandbox is given to a run.
struct Binding {
  std::string run;
  Environment env;    ///< Processes started from now on have it already; a harness that was running does not.
  std::string model;  ///< One of `Preparation::models`, or empty.
  ServiceGrants services;
  bool restored = false;  ///< A snapshot has replaced the workspace and the home folder since the harness started.
};

struct ToolCall {
  std::string id;
  std::string tool;
  std::string input;
  std::vector<std::string> governed_by;  ///< The tools of the policy that it counts as. The strictest decides.
  std::stop_token withdrawn;             ///< Ends the wait for an approval, as when the harness has died.
  bool under_way = false;                ///< It cannot be held back, so nobody is asked, and `ask` counts as `deny`.
};

struct Permission {
  bool allowed = false;
  std::string message;       ///< Why not, for the model.
  bool interrupted = false;  ///< The turn is being stopped or the call was withdrawn, so the model need not be told.
};

/// Takes a turn's progress, from any thread. The host bounds it, mends its UTF-8 and records it as events.
class TurnListener : public Interface {
 public:
  virtual void delta(std::string_view text) = 0;
  virtual void message(std::string_view text) = 0;
  /// What the harness itself has to say, such as that it is trying the model again.
  virtual void notice(std::string_view text) = 0;
  /// Call it before the tool runs, and obey it. It blocks while an approval is awaited.
  virtual Permission tool_started(const ToolCall& call) = 0;
  virtual void tool_finished(std::string_view call, bool succeeded, std::string_view output) = 0;
};

struct TurnResult {
  enum class Status : std::uint8_t { succeeded, failed, interrupted };
  Status status = Status::failed;
  std::string text;   ///< The answer.
  std::string error;  ///< Why it failed.
  std::optional<int> exit_code;
};

/// One harness in one sandbox. The host makes one call at a time.
class HarnessSession : public Interface {
 public:
  /// Throws, promptly, unless it could take a run and enforce a tool policy now. For a pooled sandbox, at its claim.
  virtual void check(const std::stop_token& stop) = 0;
  /// Called once, before the first turn.
  virtual void bind(const Binding& binding) = 0;
  /// Blocks until the turn is over, and stops it promptly when `interrupt` fires. Throwing fails the turn.
  virtual TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) = 0;
  /// What another host needs for `Harness::attach`. It is stored, so it holds no secret.
  [[nodiscard]] virtual std::string saved_state() const = 0;
};

/// What the host must know about one configured harness.
struct HarnessProfile {
  std::optional<Model::Api> api;   ///< The only format of model that it speaks, if there is just one.
  bool model_is_optional = false;  ///< With the capability "model": a run that has none may still work.
  /// The tools that it cannot hold back, each with the reason. A policy that restricts one of them is refused. The
  /// name `*` stands for the tools that a policy cannot name.
  std::map<std::string, std::string> unenforced;
  std::vector<std::string> path;  ///< Folders in the sandbox with programs that it offers to the run's commands.
};

/// Drives the program that does a run's turns, on stdio (`Guest::start`) or over HTTP (`Guest::dial`).
/// With the capability "model", its runs get the model `default` unless they name another. Each capability "tool:NAME"
/// is a tool that a policy may name. If NAME is the word for a service's upstreams, so are `NAME:UPSTREAM` and
/// `NAME:UPSTREAM:OPERATION`.
class Harness : public Plugin {
 public:
  static constexpr const char* kind = "harness";

  /// What its sandboxes need from the host. The names `agent-browser`, `bin`, `guest` and `support` are taken.
  [[nodiscard]] virtual Files files() const { return {}; }
  [[nodiscard]] virtual HarnessProfile profile() const { return {}; }
  /// Starts and warms the harness, perhaps long before there is a run. `guest` outlives the session.
  virtual std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& preparation,
                                                const std::stop_token& stop) = 0;
  /// Takes over a bound harness from a host that died.
  virtual std::unique_ptr<HarnessSession> attach(Guest& guest, const std::string& saved_state) = 0;
};

}  // namespace sandmoat
