#pragma once

#include <mutex>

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

/// Turns a harness's progress into events, up to the limits of one turn.
///
/// A harness waits until each event is stored, and the sandbox keeps its output meanwhile. Deltas are the exception: a
/// few may be on their way at once, so that the journal stores them in one transaction.
class TurnRecorder : public TurnListener {
 public:
  TurnRecorder(const RunContext& run, Approvals& approvals, std::string turn, std::stop_token interrupt)
      : run_(run), approvals_(approvals), turn_(std::move(turn)), interrupt_(std::move(interrupt)) {}

  void delta(std::string_view text) override;
  void message(std::string_view text) override;
  void notice(std::string_view text) override;
  Permission tool_started(const ToolCall& call) override;
  void tool_finished(std::string_view call, bool succeeded, std::string_view output) override;

  TurnCompleted completed(const TurnResult& result);

 private:
  // These need the mutex held.
  std::string cut(std::string_view text);
  void record(const WorkEvent& event);
  [[nodiscard]] bool batch_is_full() const;
  void await_batch();

  const RunContext& run_;
  Approvals& approvals_;
  std::string turn_;
  std::stop_token interrupt_;
  std::mutex mutex_;
  std::string unfinished_;  // The start of a character whose rest is in the next delta.
  TextSoFar so_far_;
  std::size_t bytes_ = 0;
  std::size_t events_ = 0;
  bool truncated_ = false;
  std::vector<core::Journal::Ticket> batch_;  // The events that the journal has been given, and may not have stored.
  std::size_t batch_bytes_ = 0;
};

}  // namespace sandmoat::host
