#include "host/control/turns.hpp"

#include <sandmoat/random.hpp>

#include "core/json.hpp"
#include "host/input/text.hpp"
#include "protocol/wire/mask.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_event_text = 256 * KiB;
constexpr std::size_t max_turn_bytes = 8 * MiB;
constexpr std::size_t max_turn_events = 20'000;

// Turns a harness's progress into events, up to the limits of one turn.
class Recorder : public TurnListener {
 public:
  Recorder(const RunContext& run, Approvals& approvals, std::string turn, std::stop_token interrupt)
      : run_(run), approvals_(approvals), turn_(std::move(turn)), interrupt_(std::move(interrupt)) {}

  void delta(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    std::string whole = std::exchange(unfinished_, "") + std::string(cut(text));
    unfinished_ = whole.substr(whole.size() - unfinished_utf8(whole));
    whole.resize(whole.size() - unfinished_.size());
    if (whole.empty()) return;
    so_far_.add_delta(whole);
    record("message.delta", {{"text", whole}});
  }
  void message(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    so_far_.add_message(cut(text));
    record("message", {{"text", cut(text)}});
  }
  void notice(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    record("notice", {{"text", cut(text)}});
  }
  Permission tool_started(const ToolCall& call) override {
    {
      const std::string input = wire::masked(call.input);
      const std::scoped_lock lock(mutex_);
      record("tool.started", {{"call", cut(call.id)}, {"tool", cut(call.tool)}, {"input", cut(input)}});
    }
    return approvals_.decide(turn_, call, interrupt_);
  }
  void tool_finished(std::string_view call, bool succeeded, std::string_view output) override {
    const std::scoped_lock lock(mutex_);
    record("tool.finished", {{"call", cut(call)}, {"succeeded", succeeded}, {"output", cut(output)}});
  }

  core::Note completed(TurnResult result) {
    const std::scoped_lock lock(mutex_);
    const bool cut_off = result.status != TurnResult::Status::succeeded && result.text.empty();
    result.text = cut_off ? so_far_.text() : std::string(cut(result.text));
    result.error = std::string(cut(result.error));
    return turn_completed(turn_, result, truncated_);
  }

 private:
  std::string_view cut(std::string_view text) {
    truncated_ = truncated_ || text.size() > max_event_text;
    return text.substr(0, max_event_text);
  }

  // Waits until the event is stored, and the sandbox keeps its output meanwhile. An interrupt ends the wait, since the
  // harness can only stop the turn once it has its thread back.
  void record(const char* type, const Json& data) {
    if (bytes_ > max_turn_bytes || events_ >= max_turn_events) {
      truncated_ = true;
      return;
    }
    core::Note note = core::Note(type, data, "agent", turn_).from_sandbox();
    bytes_ += note.event.data.size();
    ++events_;
    const auto ticket = run_.defer(std::move(note));
    truncated_ = truncated_ || !ticket;
    if (run_.journal.await_stored(ticket, core::longest_life, interrupt_)) return;
    if (!interrupt_.stop_requested()) throw Error(code::unavailable, "the store cannot take the turn's events");
  }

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
};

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

core::Note turn_completed(const std::string& turn, const TurnResult& result, bool truncated) {
  constexpr std::array statuses{"succeeded", "failed", "interrupted"};
  const Json data{{"status", statuses.at(static_cast<std::size_t>(result.status))},
                  {"text", result.text},
                  {"error", result.error.empty() ? Json() : Json(result.error)},
                  {"exit_code", result.exit_code ? Json(*result.exit_code) : Json()},
                  {"truncated", truncated}};
  return core::Note("turn.completed", data, core::host_actor, turn).from_sandbox();
}

std::string Turns::submit(std::string prompt, const std::string& actor) {
  const std::scoped_lock in_order(submitting_);
  std::unique_lock lock(mutex_);
  if (stopped_) throw Error(code::run_ended, "the run has ended");
  if (queue_.size() > max_queued) throw Error(code::limit_reached, "the run has 100 prompts waiting");
  lock.unlock();
  std::string id = random_name("turn-");
  run_.record({"turn.queued", {{"prompt", wire::masked(prompt)}}, actor, id});
  lock.lock();
  if (queue_.empty()) run_.workers.post(Pool::turns, run_.project, [this] { work(); });
  queue_.push_back({id, std::move(prompt)});
  if (stopped_) queue_.back().interrupt.request_stop();  // The run ended during the write.
  return id;
}

void Turns::work() {
  std::unique_lock lock(mutex_);
  while (!queue_.empty()) {
    const Turn& turn = queue_.front();  // Adding to a deque moves none of its elements.
    lock.unlock();
    run(turn);
    lock.lock();
    queue_.pop_front();
  }
  emptied_.notify_all();
}

void Turns::run(const Turn& turn) {
  Recorder recorder(run_, approvals_, turn.id, turn.interrupt.get_token());
  TurnResult result;
  bool begun = false;
  const auto require_wanted = [&] {
    if (turn.interrupt.stop_requested()) throw Error(code::conflict, "it was interrupted before it started");
  };
  try {
    RunContext::retry_while([&] { return run_.runs.goes_on(run_.id); },
                            [&] {
                              require_wanted();
                              run_.runs.begin_work(run_.id,
                                                   {"turn.started", Json::object(), core::host_actor, turn.id});
                            });
    begun = true;
    require_wanted();
    result = session_->run_turn(turn.prompt, recorder, turn.interrupt.get_token());
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool stopped = turn.interrupt.stop_requested() || (known != nullptr && known->code() == code::run_ended);
    result = {.status = stopped ? TurnResult::Status::interrupted : TurnResult::Status::failed, .error = error.what()};
  } catch (...) {
    result = {.error = core::unknown_exception().what()};
  }
  run_.finish_work(recorder.completed(std::move(result)), begun);
}

std::optional<std::string> Turns::interrupt(const std::string& id, const std::string& actor) {
  std::unique_lock lock(mutex_);
  const auto turn = id.empty() ? queue_.begin() : std::ranges::find(queue_, id, &Turn::id);
  if (turn == queue_.end()) return std::nullopt;
  std::string interrupted = turn->id;
  const auto ticket = run_.defer({"turn.interrupt_requested", Json::object(), actor, interrupted});
  turn->interrupt.request_stop();
  lock.unlock();
  run_.journal.await_stored(ticket, core::record_wait);
  return interrupted;
}

void Turns::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  for (Turn& turn : queue_) turn.interrupt.request_stop();
}

void Turns::await_idle() {
  const std::scoped_lock submitted(submitting_);
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return queue_.empty(); });
}

}  // namespace sandmoat::host
