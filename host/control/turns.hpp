#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include <sandmoat/fair_share.hpp>
#include <sandmoat/harness.hpp>

#include "host/control/approvals.hpp"

namespace sandmoat::host {

/// The prompts of one run, delivered to its harness in order. A turn's events are its only record, and each
/// `turn.queued` is followed by exactly one `turn.completed`.
class Turns {
 public:
  static constexpr std::size_t max_queued = 100;

  /// A harness blocks a thread for the whole of a turn. `threads` counts those of all runs.
  Turns(RunContext run, const core::Run& record, const core::CurrentPolicy& policy, FairShare& threads,
        std::unique_ptr<HarnessSession> session)
      : run_(std::move(run)), approvals_(run_, record, policy), threads_(threads), session_(std::move(session)) {}

  /// Returns the turn's id once the prompt is stored.
  std::string submit(std::string prompt, const std::string& actor);
  /// Stops the turn `id`, or if that is empty the one at work, and returns its id. The others go on.
  std::optional<std::string> interrupt(const std::string& id, const std::string& actor);
  /// Takes no more prompts, and interrupts those that it has. It does not block.
  void stop();
  void await_idle();
  Approvals& approvals() { return approvals_; }

 private:
  struct Turn {
    std::string id;
    std::string prompt;
    std::stop_source interrupt;
  };
  void work();
  void run(const Turn& turn);

  RunContext run_;
  Approvals approvals_;
  FairShare& threads_;
  std::unique_ptr<HarnessSession> session_;
  std::mutex submitting_;  // Keeps the queue in the order of its events. It is taken before `mutex_`.
  std::mutex mutex_;       // Never held across a call to the store.
  std::condition_variable emptied_;
  bool stopped_ = false;
  std::deque<Turn> queue_;            // The front one is at work.
  std::weak_ptr<ScopeGuard> thread_;  // Its place in `threads_`, which lasts while the queue is being worked on.
};

}  // namespace sandmoat::host
