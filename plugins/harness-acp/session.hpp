#pragma once

#include "launch.hpp"
#include "turn.hpp"

namespace sandmoat::acp {

/// What all sessions of one instance share.
struct Shared {
  Options options;
  AgentKind kind;
  WorkerPool listeners{1024};  ///< One is in use for each agent that has had a turn, and waits for the next.
};

/// An agent is started at its first turn, or before that in the pool. If it is lost, the next turn starts it again,
/// and it goes on with its conversation where it can.
class Session : public HarnessSession {
 public:
  Session(Shared& shared, Guest& guest, const Preparation& preparation, const std::stop_token& stop);
  /// From `saved_state`.
  Session(Shared& shared, Guest& guest, const Json& saved);

  void check(const std::stop_token& stop) override;
  void bind(const Binding& binding) override;
  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override;
  [[nodiscard]] std::string saved_state() const override;

 private:
  /// Sets `launch_` for that model. Returns why the agent cannot work with it, or nothing.
  std::string choose_model(const std::string& name, const Environment& env);
  [[nodiscard]] bool can_serve(const Environment& env) const;
  void warm_up(const std::stop_token& stop);

  void start_agent(const Environment& env, const std::stop_token& stop);
  void end_agent();
  [[nodiscard]] bool agent_lives();
  /// Opens the conversation `earlier`, or a new one if that is empty.
  void open_session(const std::string& earlier, const std::stop_token& stop);
  void make_ready(TurnListener& listener, const std::stop_token& stop);

  TurnResult converse(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt);
  void await_cancellation(Turn& turn, std::int64_t request);
  void listen_between_turns();

  Shared& shared_;
  const Options& options_;
  Guest& guest_;
  Launcher launcher_;
  std::vector<ModelRoute> models_;
  Environment pooled_env_;
  Launch launch_;
  std::string gateway_;
  std::string obstacle_;  // If it is not empty, every turn fails with this message.

  std::unique_ptr<Connection> agent_;  // Null while no agent runs.
  bool can_load_ = false;
  std::string session_;
  bool has_had_prompt_ = false;  // This is about `agent_`.
  BetweenTurns between_turns_;
  std::optional<BackgroundJob> listening_;  // It uses the members above, so it goes first.
};

}  // namespace sandmoat::acp
