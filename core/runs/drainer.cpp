#include "core/runs/drainer.hpp"

#include "core/events.hpp"

namespace sandmoat::core {

void Drainer::start(Duration timeout, const std::string& actor) {
  const std::scoped_lock lock(mutex_);
  ends_at_ = parts_.host.now() + timeout;
  for (const DrivenRun::Ptr& driven : parts_.table.all()) seen_.emplace(driven->id, driven);
  parts_.pool.pause();
  parts_.journal.defer("", "", note_of(DrainStarted{parts_.host_id, timeout}, actor));
}

void Drainer::cancel(const std::string& actor) {
  const std::scoped_lock lock(mutex_);
  if (!ends_at_) return;
  ends_at_.reset();
  seen_.clear();
  parts_.pool.resume();
  parts_.journal.defer("", "", note_of(DrainCancelled{parts_.host_id}, actor));
}

bool Drainer::is_draining() {
  const std::scoped_lock lock(mutex_);
  return ends_at_.has_value();
}

DrainStatus Drainer::status() {
  const std::scoped_lock lock(mutex_);
  DrainStatus status{.host = parts_.host_id, .ends_at = ends_at_};
  for (const DrivenRun::Ptr& driven : parts_.table.all()) {
    if (ends_at_) seen_.emplace(driven->id, driven);
    ++status.runs_left;
  }
  // A run that is being made is in the table for only a part of that time.
  status.runs_left = std::max(status.runs_left, being_made_);
  for (const auto& [id, driven] : seen_) {
    const LockedRun run(driven);
    const Run& record = run.record();
    if (record.ending && record.ending->reason == end_reason::drained) status.ended.push_back(id);
  }
  return status;
}

ScopeGuard Drainer::admit() {
  const std::scoped_lock lock(mutex_);
  if (ends_at_) throw RefusedWhileDraining();
  ++being_made_;
  return ScopeGuard([this] {
    const std::scoped_lock made(mutex_);
    --being_made_;
  });
}

void Drainer::tick() {
  const std::scoped_lock lock(mutex_);
  if (!ends_at_) return;
  for (const DrivenRun::Ptr& driven : parts_.table.all()) {
    seen_.emplace(driven->id, driven);
    LockedRun run(driven);
    // A run that has ended by itself keeps its files for as long as it would have.
    if (parts_.host.now() < *ends_at_ || run.record().ending) continue;
    parts_.stopper.decide(run, {end_reason::drained, "its server was drained"});
    parts_.dispatcher.dispatch(run);
  }
}

}  // namespace sandmoat::core
