#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include <sandmoat/harness.hpp>

#include "host/control/approvals.hpp"

namespace sandmoat::host {

/// What a turn has said so far. That is its text, if it is cut off before its harness gives an answer.
class TextSoFar {
 public:
  void add_delta(std::string_view text);
  /// A message repeats the deltas since the one before it, and the next delta starts another.
  void add_message(std::string_view text);
  /// The latest message, whole or not. Of a long one, it is the end.
  [[nodiscard]] std::string text() const;

 private:
  std::string text_;
  bool whole_ = false;
};

/// The `turn.completed` of a turn. The text and the error must be within the limit of an event.
core::Note turn_completed(const std::string& turn, const TurnResult& result, bool truncated);

/// The prompts of one run, delivered to its harness in order. A turn's events are its only record, and each
/// `turn.queued` is followed by exactly one `turn.completed`.
class Turns {
 public:
  static constexpr std::size_t max_queued = 100;

  Turns(RunContext run, const core::Run& record, const core::CurrentPolicy& policy,
        std::unique_ptr<HarnessSession> session)
      : run_(std::move(run)), approvals_(run_, record, policy), session_(std::move(session)) {}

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
  std::unique_ptr<HarnessSession> session_;
  std::mutex submitting_;  // Keeps the queue in the order of its events. It is taken before `mutex_`.
  std::mutex mutex_;       // Never held across a call to the store.
  std::condition_variable emptied_;
  bool stopped_ = false;
  std::deque<Turn> queue_;  // The front one is at work.
};

}  // namespace sandmoat::host
