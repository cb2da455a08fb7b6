#pragma once

#include "bridge.hpp"

namespace sandmoat::opencode {

class Session : public HarnessSession {
 public:
  /// `usable_models` are those that OpenCode was configured with.
  Session(Bridge bridge, std::vector<std::string> usable_models)
      : bridge_(std::move(bridge)), usable_(std::move(usable_models)) {}
  /// From `saved_state`.
  Session(AgentKind& kind, Guest& guest, const Json& saved, Duration timeout);

  void check(const std::stop_token& stop) override;
  void bind(const Binding& binding) override;
  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override;
  [[nodiscard]] std::string saved_state() const override;

 private:
  struct Turn;
  void follow(Turn& turn, const std::stop_token& stop);
  void permit(Turn& turn, const Json& request);
  void stop_turn(Turn& turn);

  Bridge bridge_;
  std::vector<std::string> usable_;
  std::string obstacle_;  // If it is not empty, every turn fails with this message.
};

}  // namespace sandmoat::opencode
