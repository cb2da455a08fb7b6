#include "core/runs.hpp"

namespace sandmoat::core {

Runs::Runs(const Parts& parts)
    : parts_(parts),
      table_({parts.store, parts.workloads, parts.executor, parts.callers}),
      writing_{parts.host, parts.journal, parts.executor, parts.sandboxes, table_},
      stopper_({parts.host_id, parts.host, parts.store, parts.workloads, parts.executor, parts.policy, parts.sandboxes,
                parts.callers, table_, writing_}),
      saver_({parts.host, parts.workloads, table_, writing_}),
      starter_({parts.host_id, parts.host, parts.runtime, parts.store, parts.journal, parts.workloads, parts.executor,
                parts.policy, parts.sandboxes, parts.projects, parts.broker, parts.pool, table_, writing_, stopper_}),
      takeover_({parts.host, parts.runtime, parts.workloads, table_, writing_, stopper_}),
      dispatcher_({parts.host, parts.executor, starter_, takeover_, stopper_, saver_}),
      drainer_({parts.host_id, parts.host, parts.journal, parts.pool, table_, stopper_, dispatcher_}),
      recovery_({parts.host_id, parts.host, parts.runtime, parts.store, parts.workloads, parts.executor, parts.policy,
                 parts.sandboxes, parts.pool, table_, stopper_, takeover_, dispatcher_, drainer_}),
      updater_({parts.host, parts.runtime, parts.policy, parts.sandboxes, parts.projects, parts.callers, writing_}),
      activity_({parts.host, parts.journal, table_, writing_, stopper_}) {}

Run Runs::create(const RunRequest& request) {
  // A run that was admitted before the drain began may be waiting for one of the host's own.
  const ScopeGuard admitted = request.own ? ScopeGuard() : drainer_.admit();
  Starter::Created created = starter_.create(request);
  LockedRun run(created.driven);
  dispatcher_.dispatch(run);
  return std::move(created.record);
}

void Runs::when_started(const std::string& id, std::function<void()> notify) {
  const DrivenRun::Ptr driven = table_.find(id);
  if (!driven) return notify();
  LockedRun(driven).when_started(std::move(notify));
}

Run Runs::started(const std::string& id) {
  const auto here = find_driven(id);
  Run run = here ? *here : table_.stored(id);
  if (!run.ending && !takes_work(run.state)) throw here ? cannot_work(run) : held_elsewhere(run);
  if (!run.ending) return run;
  throw run.ending->code != code::run_ended ? Error(run.ending->code, run.ending->detail) : cannot_work(run);
}

std::optional<Run> Runs::find(const std::string& id) {
  const auto here = find_driven(id);
  const auto record = parts_.store.runs().find(id);
  if (!record) return std::nullopt;
  Run run = from_record(*record);
  if (here && run.host == parts_.host_id && run.state != State::deleted) {
    run.saving = here->saving;
    run.outcome = here->outcome;
  }
  if (here && !run.ending && run.host == parts_.host_id) {
    run.ending = here->ending;
    run.ended_at = here->ended_at;
  }
  return run;
}

std::optional<Run> Runs::find_driven(const std::string& id) {
  const DrivenRun::Ptr driven = table_.find(id);
  if (!driven) return std::nullopt;
  LockedRun run(driven);
  // A host that was suspended can hear that a command was killed before its next tick finds out why.
  if (parts_.host.now() >= run.record().expires_at) stopper_.enforce_limits(run);
  return run.record();
}

Run Runs::driven(const std::string& id) {
  const LockedRun run(table_.require(id));
  if (is_takeover(run.phase())) throw being_taken_over(run.record());
  return run.record();
}

bool Runs::drives(const std::string& id) {
  const DrivenRun::Ptr driven = table_.find(id);
  return driven && !is_takeover(LockedRun(driven).phase());
}

bool Runs::goes_on(const std::string& id) {
  const DrivenRun::Ptr driven = table_.find(id);
  return driven && !table_.is_closed() && !LockedRun(driven).record().ending;
}

Run Runs::end(const std::string& id, const Ending& ending, const std::optional<std::string>& save) {
  const DrivenRun::Ptr driven = table_.find(id);
  if (!driven) {
    Run record = table_.stored(id);
    if (!has_ended(record.state)) throw held_elsewhere(record);
    if (save) require_same_save(record, *save);
    return record;
  }
  LockedRun run(driven);
  if (save) saver_.rename(run, *save);
  stopper_.decide(run, ending);
  dispatcher_.dispatch(run);
  const bool was_deleted = run.record().state == State::deleted;
  stopper_.await_end(run, record_wait);
  if (run.phase() == Phase::given_up) throw held_elsewhere(run.record());
  Run record = run.record();
  // The answer is the same whether or not the deletion was quicker than this thread.
  if (record.state == State::deleted && !was_deleted) record.state = RunState::as_stored(State::revoked);
  return record;
}

void Runs::tick() {
  for (const DrivenRun::Ptr& driven : table_.all()) {
    LockedRun run(driven);
    dispatcher_.review(run);
  }
  drainer_.tick();
  parts_.journal.tick();
  parts_.pool.tick();
}

void Runs::shutdown(bool leave_working) {
  table_.close();
  parts_.pool.shutdown();
  for (const DrivenRun::Ptr& driven : table_.all()) {
    LockedRun run(driven);
    const Run& record = run.record();
    if (leave_working && takes_work(record.state) && !record.ending && !record.embedded) {
      table_.leave(run);
      continue;
    }
    stopper_.decide(run, {end_reason::host_stopped, "its host was stopped"});
    // No more ticks will come, so nothing may be left waiting for one.
    run->due_at = run->halt_at = Time();
    run->revocation.hurry();
    dispatcher_.dispatch(run);
  }
}

std::map<State, std::int64_t> Runs::census() {
  std::map<State, std::int64_t> counts;
  for (const DrivenRun::Ptr& driven : table_.all()) ++counts[LockedRun(driven).record().state];
  counts[State::pooled] += parts_.pool.ready();
  return counts;
}

}  // namespace sandmoat::core
