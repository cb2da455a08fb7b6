#include "core/runs/driven_run.hpp"

namespace sandmoat::core {

Error held_elsewhere(const Run& run) {
  return {code::conflict, "the run " + run.id + " is driven by another host, such as the `sandmoat run` that made it"};
}

Error being_taken_over(const Run& run) { return {code::run_not_ready, "the run " + run.id + " is being taken over"}; }

void LockedRun::enter(Phase next) {
  if (phase() == Phase::given_up) return;
  if (!may_change(phase(), next)) throw std::logic_error("the run " + run_->id + " cannot enter that phase");
  run_->phase_ = next;
  notify();
}

void LockedRun::set_ending(const Ending& ending, Time now) {
  run_->record_.ending = ending;
  run_->record_.ended_at = now;
  run_->ending_.request_stop();
  notify();
}

void LockedRun::require_working(Time now) const {
  const Run& run = record();
  if (run.ending || !takes_work(run.state)) throw cannot_work(run);
  if (is_takeover(phase())) throw being_taken_over(run);
  if (now >= run.expires_at) throw Error(code::run_ended, "the run " + run.id + " has passed its deadline");
}

void LockedRun::when_started(std::function<void()> notify) {
  run_->start_waiters_.push_back(std::move(notify));
  this->notify();
}

bool LockedRun::wait(Executor& executor, Duration limit, const std::function<bool()>& done) {
  return executor.wait(lock_, run_->changed_, limit, done, {});
}

void LockedRun::notify() {
  run_->changed_.notify_all();
  if (!takes_work(record().state) && !record().ending && !is_final(phase())) return;
  for (const auto& waiter : std::exchange(run_->start_waiters_, {})) waiter();
}

}  // namespace sandmoat::core
