#include "core/runs/table.hpp"

namespace sandmoat::core {

bool RunTable::add(const DrivenRun::Ptr& run) {
  const std::scoped_lock lock(mutex_);
  return !closed_ && runs_.emplace(run->id, run).second;
}

DrivenRun::Ptr RunTable::find(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = runs_.find(id);
  return found == runs_.end() ? nullptr : found->second;
}

DrivenRun::Ptr RunTable::require(const std::string& id) {
  if (DrivenRun::Ptr run = find(id)) return run;
  const Run run = stored(id);
  throw has_ended(run.state) ? cannot_work(run) : held_elsewhere(run);
}

std::vector<DrivenRun::Ptr> RunTable::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<DrivenRun::Ptr> runs;
  runs.reserve(runs_.size());
  for (const auto& [id, run] : runs_) runs.push_back(run);
  return runs;
}

Run RunTable::stored(const std::string& id) {
  const auto record = parts_.store.runs().find(id);
  if (!record) throw no_such_run(id);
  return from_record(*record);
}

void RunTable::finish(LockedRun& run) {
  if (is_final(run.phase())) return;
  erase(run.record().id);
  run.enter(Phase::finished);
}

void RunTable::give_up(LockedRun& run) {
  if (is_final(run.phase())) return;
  erase(run.record().id);
  run.enter(Phase::given_up);
  leave(run);
}

void RunTable::leave(const LockedRun& run) const {
  parts_.executor.post(Job::removal, run.record().project,
                       [this, sandbox = run.record().sandbox] { parts_.workloads.leave(sandbox); });
}

void RunTable::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

bool RunTable::is_closed() {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

void RunTable::erase(const std::string& id) {
  parts_.callers.forget(id);
  const std::scoped_lock lock(mutex_);
  runs_.erase(id);
}

}  // namespace sandmoat::core
