#pragma once

#include <sandmoat/worker_pool.hpp>

#include "bridge.hpp"

namespace sandmoat::opencode {

/// The threads that all sessions share.
struct SharedThreads {
  Watchdog watchdog;
  WorkerPool exit_watches{256};  ///< One is in use for each tool call that waits for a verdict.
};

class Session : public HarnessSession {
 public:
  /// `usable_models` are those that OpenCode was configured with.
  Session(SharedThreads& threads, Bridge bridge, std::vector<std::string> usable_models)
      : threads_(threads), bridge_(std::move(bridge)), usable_(std::move(usable_models)) {}
  /// From `saved_state`.
  Session(SharedThreads& threads, Guest& guest, const Json& saved, Duration timeout);

  void check(const std::stop_token& stop) override;
  void bind(const Binding& binding) override;
  TurnResult run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) override;
  [[nodiscard]] std::string saved_state() const override;

 private:
  struct Turn;
  void follow(Turn& turn, const std::stop_token& stop);
  void permit(Turn& turn, const Json& request);
  void stop_turn(Turn& turn);

  SharedThreads& threads_;
  Bridge bridge_;
  std::vector<std::string> usable_;
  std::string obstacle_;  // If it is not empty, every turn fails with this message.
};

}  // namespace sandmoat::opencode
