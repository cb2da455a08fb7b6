#include "host/control/turn_recorder.hpp"

#include "host/input/text.hpp"
#include "protocol/wire/mask.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_event_text = 256 * KiB;
constexpr std::size_t max_turn_bytes = 8 * MiB;
constexpr std::size_t max_turn_events = 20'000;
constexpr std::size_t max_batch_events = 100;
constexpr std::size_t max_batch_bytes = 16 * KiB;

TurnStatus status_of(const TurnResult& result) {
  if (result.status == TurnResult::Status::succeeded) return TurnStatus::succeeded;
  return result.status == TurnResult::Status::interrupted ? TurnStatus::interrupted : TurnStatus::failed;
}

}  // namespace

void TextSoFar::add_delta(std::string_view text) {
  if (std::exchange(whole_, false)) text_.clear();
  text_ += text;
  // It is cut only now and then, so that many small deltas do not each move all of it.
  if (text_.size() > 2 * max_event_text) text_.erase(0, text_.size() - max_event_text);
}

void TextSoFar::add_message(std::string_view text) {
  text_ = text;
  whole_ = true;
}

std::string TextSoFar::text() const { return text_.substr(text_.size() - std::min(text_.size(), max_event_text)); }

void TurnRecorder::delta(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  std::string whole = std::exchange(unfinished_, "") + cut(text);
  unfinished_ = whole.substr(whole.size() - unfinished_utf8(whole));
  whole.resize(whole.size() - unfinished_.size());
  if (whole.empty()) return;
  so_far_.add_delta(whole);
  record(MessageDelta{std::move(whole)});
  if (batch_is_full()) await_batch();
}

void TurnRecorder::message(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  std::string kept = cut(text);
  so_far_.add_message(kept);
  record(MessageCompleted{std::move(kept)});
  await_batch();
}

void TurnRecorder::notice(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  record(Notice{cut(text)});
  await_batch();
}

Permission TurnRecorder::tool_started(const ToolCall& call) {
  {
    const std::string input = wire::masked(call.input);
    const std::scoped_lock lock(mutex_);
    record(ToolStarted{cut(call.id), cut(call.tool), cut(input)});
    await_batch();
  }
  return approvals_.decide(turn_, call, interrupt_);
}

void TurnRecorder::tool_finished(std::string_view call, bool succeeded, std::string_view output) {
  const std::scoped_lock lock(mutex_);
  record(ToolFinished{cut(call), succeeded, cut(output)});
  await_batch();
}

TurnCompleted TurnRecorder::completed(const TurnResult& result) {
  const std::scoped_lock lock(mutex_);
  const bool cut_off = result.status != TurnResult::Status::succeeded && result.text.empty();
  TurnCompleted end{status_of(result), cut_off ? so_far_.text() : cut(result.text), cut(result.error),
                    result.exit_code};
  end.truncated = truncated_;
  return end;
}

std::string TurnRecorder::cut(std::string_view text) {
  truncated_ = truncated_ || text.size() > max_event_text;
  return std::string(text.substr(0, max_event_text));
}

void TurnRecorder::record(const WorkEvent& event) {
  if (bytes_ > max_turn_bytes || events_ >= max_turn_events) {
    truncated_ = true;
    return;
  }
  core::Note note = note_of(event, "agent", turn_);
  const std::size_t size = note.event.data.size();
  bytes_ += size;
  ++events_;
  core::Journal::Ticket ticket = run_.defer(std::move(note));
  if (!ticket) {
    truncated_ = true;
    if (interrupt_.stop_requested()) return;
    throw Error(code::unavailable, "the store cannot take the turn's events");
  }
  batch_.push_back(std::move(ticket));
  batch_bytes_ += size;
}

bool TurnRecorder::batch_is_full() const {
  // The journal drops events when too many of all runs wait, so batches may fill only a part of its room.
  return batch_.size() >= max_batch_events || batch_bytes_ >= max_batch_bytes ||
         run_.journal.deferred() >= core::Journal::max_deferred_events / 4;
}

// An interrupt ends the wait, since the harness can only stop the turn once it has its thread back.
void TurnRecorder::await_batch() {
  batch_bytes_ = 0;
  for (const core::Journal::Ticket& ticket : std::exchange(batch_, {})) {
    if (run_.journal.await_stored(ticket, core::longest_life, interrupt_) || interrupt_.stop_requested()) continue;
    throw Error(code::unavailable, "the store cannot take the turn's events");
  }
}

}  // namespace sandmoat::host
