#include "host/control/turns.hpp"

#include <sandmoat/random.hpp>

#include "host/control/turn_recorder.hpp"
#include "protocol/wire/mask.hpp"

namespace sandmoat::host {

std::string Turns::submit(std::string prompt, const std::string& actor) {
  const std::scoped_lock in_order(submitting_);
  std::unique_lock lock(mutex_);
  if (stopped_) throw Error(code::run_ended, "the run has ended");
  if (queue_.size() > max_queued) throw Error(code::limit_reached, "the run has 100 prompts waiting");
  std::shared_ptr<ScopeGuard> thread = thread_.lock();
  if (!thread) {
    auto place = threads_.try_take(run_.project, 1);
    if (!place) throw Error(code::limit_reached, "the project has its share of the turns that a server takes at once");
    thread_ = thread = std::make_shared<ScopeGuard>(std::move(*place));
  }
  lock.unlock();
  std::string id = random_name("turn-");
  run_.record(note_of(TurnQueued{wire::masked(prompt)}, actor, id));
  lock.lock();
  if (queue_.empty()) run_.workers.post(Pool::turns, run_.project, [this, thread] { work(); });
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
  TurnRecorder recorder(run_, approvals_, turn.id, turn.interrupt.get_token());
  TurnResult result;
  bool begun = false;
  const auto require_wanted = [&] {
    if (turn.interrupt.stop_requested()) throw Error(code::conflict, "it was interrupted before it started");
  };
  try {
    block_on(run_.retry_write([&] {
      require_wanted();
      run_.runs.begin_work(run_.id, note_of(TurnStarted{}, core::host_actor, turn.id));
    }));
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
  const TurnCompleted end = recorder.completed(result);
  block_on(run_.finish_work(note_of(end, core::host_actor, turn.id), begun, end.status == TurnStatus::succeeded));
}

std::optional<std::string> Turns::interrupt(const std::string& id, const std::string& actor) {
  std::unique_lock lock(mutex_);
  const auto turn = id.empty() ? queue_.begin() : std::ranges::find(queue_, id, &Turn::id);
  if (turn == queue_.end()) return std::nullopt;
  std::string interrupted = turn->id;
  const auto ticket = run_.defer(note_of(TurnInterruptRequested{}, actor, interrupted));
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
