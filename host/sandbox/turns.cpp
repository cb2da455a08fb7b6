#include "host/sandbox/turns.hpp"

#include "core/json.hpp"
#include "core/secrets.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_event_text = 256 * KiB;
constexpr std::size_t max_turn_bytes = 8 * MiB;
constexpr std::size_t max_turn_events = 20'000;

// Turns a harness's progress into events, up to the limits of one turn.
class Recorder : public TurnListener {
 public:
  Recorder(const RunContext& run, Approvals& approvals, std::string turn, std::stop_token interrupt = {})
      : run_(run), approvals_(approvals), turn_(std::move(turn)), interrupt_(std::move(interrupt)) {}

  void delta(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    std::string whole = std::exchange(unfinished_, "") + std::string(cut(text));
    unfinished_ = whole.substr(whole.size() - unfinished_utf8(whole));
    whole.resize(whole.size() - unfinished_.size());
    if (!whole.empty()) record("message.delta", {{"text", whole}});
  }
  void message(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    record("message", {{"text", cut(text)}});
  }
  void notice(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    record("notice", {{"text", cut(text)}});
  }
  Permission tool_started(const ToolCall& call) override {
    {
      const std::scoped_lock lock(mutex_);
      record("tool.started", {{"call", cut(call.id)}, {"tool", cut(call.tool)}, {"input", cut(call.input)}});
    }
    return approvals_.decide(turn_, call, interrupt_);
  }
  void tool_finished(std::string_view call, bool succeeded, std::string_view output) override {
    const std::scoped_lock lock(mutex_);
    record("tool.finished", {{"call", cut(call)}, {"succeeded", succeeded}, {"output", cut(output)}});
  }

  core::Note completed(const TurnResult& result) {
    constexpr std::array statuses{"succeeded", "failed", "interrupted"};
    const std::scoped_lock lock(mutex_);
    const Json data{{"status", statuses.at(static_cast<std::size_t>(result.status))},
                    {"text", cut(result.text)},
                    {"error", result.error.empty() ? Json() : Json(cut(result.error))},
                    {"exit_code", result.exit_code ? Json(*result.exit_code) : Json()},
                    {"truncated", truncated_}};
    return core::Note("turn.completed", data, core::host_actor, turn_).claimed();
  }

 private:
  std::string_view cut(std::string_view text) {
    truncated_ = truncated_ || text.size() > max_event_text;
    return text.substr(0, max_event_text);
  }

  void record(const char* type, const Json& data) {
    if (bytes_ > max_turn_bytes || events_ >= max_turn_events) {
      truncated_ = true;
      return;
    }
    const core::Note note = core::Note(type, data, "agent", turn_).claimed();
    bytes_ += note.event.data.size();
    ++events_;
    run_.insist([&] { run_.record(note); });
  }

  const RunContext& run_;
  Approvals& approvals_;
  std::string turn_;
  std::stop_token interrupt_;
  std::mutex mutex_;
  std::string unfinished_;  // The start of a character whose rest is in the next delta.
  std::size_t bytes_ = 0;
  std::size_t events_ = 0;
  bool truncated_ = false;
};

}  // namespace

std::string Turns::submit(std::string prompt, const std::string& actor) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) throw Error(code::run_ended, "the run has ended");
  if (queue_.size() > max_queued) throw Error(code::limit_reached, "the run has 100 prompts waiting");
  std::string id = core::random_name("turn-");
  run_.record({"turn.queued", {{"prompt", prompt}}, actor, id});
  if (queue_.empty()) run_.executor.post([this] { work(); });
  queue_.push_back({id, std::move(prompt)});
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
  try {
    if (turn.interrupt.stop_requested()) throw Error(code::conflict, "it was interrupted before it started");
    run_.insist([&] { run_.runs.begin_work(run_.id, {"turn.started", Json::object(), core::host_actor, turn.id}); });
    begun = true;
    result = session_->run_turn(turn.prompt, recorder, turn.interrupt.get_token());
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool stopped = turn.interrupt.stop_requested() || (known != nullptr && known->code() == code::run_ended);
    result = {.status = stopped ? TurnResult::Status::interrupted : TurnResult::Status::failed, .error = error.what()};
  } catch (...) {
    result = {.error = core::no_exception().what()};
  }
  run_.conclude(recorder.completed(result), begun);
}

std::optional<std::string> Turns::interrupt(const std::string& id, const std::string& actor) {
  const std::scoped_lock lock(mutex_);
  const auto turn = id.empty() ? queue_.begin() : std::ranges::find(queue_, id, &Turn::id);
  if (turn == queue_.end()) return std::nullopt;
  run_.runs.try_record(run_.id, {"turn.interrupt_requested", Json::object(), actor, turn->id});
  turn->interrupt.request_stop();
  return turn->id;
}

void Turns::close_orphans(RunStore& store) {
  std::vector<std::string> open;
  std::map<std::string, std::string> asked;  // Each approval's turn.
  EventQuery query{.run = run_.id,
                   .types = {"turn.queued", "turn.completed", "approval.requested", "approval.resolved"}};
  for (auto page = store.events(query); !page.empty(); page = store.events(query)) {
    for (const Event& event : page) {
      if (event.type == "turn.queued") open.push_back(event.turn);
      if (event.type == "turn.completed") std::erase(open, event.turn);
      if (event.type == "approval.requested") asked[Json::parse(event.data).at("approval")] = event.turn;
      if (event.type == "approval.resolved") asked.erase(Json::parse(event.data).at("approval").get<std::string>());
      query.after = event.seq;
    }
  }
  for (const auto& [id, turn] : asked) {
    run_.record({"approval.resolved", resolution(id, false, "interrupted", ""), core::host_actor, turn});
  }
  for (const auto& id : open) {
    run_.record(Recorder(run_, approvals_, id)
                    .completed({.status = TurnResult::Status::interrupted, .error = "its host died"}));
  }
}

void Turns::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  for (Turn& turn : queue_) turn.interrupt.request_stop();
}

void Turns::await_idle() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return queue_.empty(); });
}

}  // namespace sandmoat::host
