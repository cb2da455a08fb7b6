#include "core/runs/stopper.hpp"

namespace sandmoat::core {
namespace {

// Where runs can be taken over, the store has this long to say that another host drives the run now, perhaps with a
// later deadline. Then the run's processes are killed without its answer.
constexpr std::chrono::milliseconds ownership_timeout{300};
// Removing a sandbox kills its processes too, so it waits only this long for a guest that does not confirm the kill.
constexpr std::chrono::milliseconds halt_timeout{300};

void let_files_go(LockedRun& run) {
  Saving saving = run.record().saving;
  saving.held_until.reset();
  run.set_saving(saving);
}

}  // namespace

void Stopper::decide(LockedRun& run, const Ending& ending) const {
  const Run& record = run.record();
  const Time now = parts_.host.now();
  const bool keep = !record.ending && ending.reason == end_reason::deadline && takes_work(record.state);
  run->keep_until = keep ? std::min<Time>(now + artifact_grace, record.created_at + longest_life) : now;
  if (ending.reason != end_reason::requested) let_files_go(run);
  if (record.ending) return;
  if (record.saving.is_due() && !takes_work(record.state)) {
    run.set_saving({.name = record.saving.name, .error = "the run never became ready"});
  }
  run->halt_at = parts_.policy->durable ? now + ownership_timeout : now;
  run->remove_at = now + halt_timeout;
  run->due_at = Time();
  // The gateway forgets a run when it leaves the table, so one that has left must not be denied again.
  if (!is_final(run.phase())) parts_.callers.deny(record.id);
  run.set_ending(ending, now);
}

void Stopper::enforce_limits(LockedRun& run) const {
  const Run& record = run.record();
  if (record.ending) return;
  const Time now = parts_.host.now();
  const auto idle_timeout = parts_.policy->idle_timeout;
  const bool unused = takes_work(record.state) && !is_takeover(run.phase()) && run->work == 0 && run->users == 0;
  if (now >= record.expires_at) {
    decide(run, {end_reason::deadline, "it passed its deadline"});
  } else if (!takes_work(record.state)) {
    const StartLimit limit = run->start_limit.value_or(StartLimit{record.created_at + start_limit});
    if (now >= limit.at) decide(run, {end_reason::start_failed, limit.failure, code::sandbox_failed});
  } else if (unused && idle_timeout && now >= run->last_used + *idle_timeout) {
    decide(run, {end_reason::idle, "it was idle for longer than `runs.idle_timeout`"});
  }
}

bool Stopper::await_end(LockedRun& run, Duration limit) const {
  run.wait(parts_.executor, limit, [&] {
    const bool halting = run->halt == Halt::not_tried || run->halt == Halt::under_way;
    return is_final(run.phase()) || (run.record().state == State::revoked && !halting);
  });
  return has_ended(run.record().state);
}

bool Stopper::may_remove(const LockedRun& run) const {
  const Time now = parts_.host.now();
  if (run.record().state != State::revoked || now < run->keep_until) return false;
  if (const Saving& saving = run.record().saving; saving.is_due() || now < saving.held_until) return false;
  if (run->halt == Halt::under_way && now < run->remove_at) return false;
  const bool may_wait =
      run->halt != Halt::failed && !parts_.table.is_closed() && now < run.record().created_at + longest_life;
  return !may_wait || parts_.workloads.close_downloads(run.record());
}

// Any host may have renewed the lease, so the store is asked. The gateway does not wait for this to refuse the run.
void Stopper::check_lease(const DrivenRun::Ptr& driven) const {
  const std::string address = LockedRun(driven).record().address;
  const Time asked = parts_.host.now();
  std::optional<Epoch> epoch;
  const bool answered = attempt(parts_.host, driven->id, [&] { epoch = parts_.store.epochs().live_at(address); });

  LockedRun run(driven);
  const bool renewed = epoch && epoch->run == driven->id && asked < epoch->expires_at;
  run->lease_check.repeat_at(renewed ? epoch->expires_at : parts_.host.now() + retry_interval);
  if (answered && !renewed && !run.record().ending) {
    decide(run, {end_reason::identity_lapsed, "its identity's lease was not renewed"});
  }
}

void Stopper::halt(const DrivenRun::Ptr& driven, LogLevel failure_level) const {
  const std::string sandbox = LockedRun(driven).record().sandbox;
  const bool readable = [&] {
    const LockedRun run(driven);
    return parts_.host.now() < run->keep_until || run.record().saving.is_due();
  }();
  const auto kill = [&] {
    // A runtime that keeps deadlines can kill without the guest.
    parts_.sandboxes.set_deadline(sandbox, parts_.host.now());
    parts_.workloads.halt(sandbox, readable);
  };
  const bool halted = attempt(parts_.host, sandbox, kill, failure_level);

  LockedRun run(driven);
  run->halt = halted ? Halt::done : Halt::failed;
  run->halt_at = parts_.host.now() + retry_interval;
  if (!halted) run->keep_until = Time();  // A sandbox that will not stop is removed without delay.
  run.notify();
}

void Stopper::revoke(const DrivenRun::Ptr& driven) const {
  const std::string& id = driven->id;
  attempt(parts_.host, id, [&] {
    RunWriter run(parts_.writing, driven);
    std::optional<RunRecord> stored;
    run.unlocked([&] { stored = parts_.store.runs().find(id); });
    if (!stored || stored->host != parts_.host_id) {
      parts_.table.give_up(run);
      throw held_elsewhere(run.record());
    }
    if (run.record().identity) run.unlocked([&] { parts_.store.epochs().revoke(id, parts_.host.now()); });
    Run next = run.record();
    next.tokens = stored->tokens;
    const Labels reason{{"reason", next.ending.value_or(Ending()).reason}};
    run.advance(Step::end, std::move(next));
    parts_.host.count("runs_ended", reason, 1);
  });
  LockedRun(driven)->revocation.repeat_at(parts_.host.now() + retry_interval);
}

void Stopper::remove(const DrivenRun::Ptr& driven) const {
  const Run record = LockedRun(driven).record();
  const Orphans orphans = LockedRun(driven)->orphans;
  attempt(parts_.host, record.id, [&] {
    if (parts_.policy->remote) parts_.workloads.refresh_usage(record.sandbox);
    if (const auto usage = parts_.sandboxes.usage(record.sandbox)) LockedRun(driven).set_usage(*usage);
  });
  const Halt halt = LockedRun(driven)->halt;
  const bool removed = attempt(parts_.host, record.id, [&] {
    if (halt == Halt::done || halt == Halt::under_way) parts_.workloads.keep_artifacts(record);
    parts_.sandboxes.destroy(record.sandbox);
    if (orphans == Orphans::possible) parts_.workloads.close_orphans(record);
    RunWriter run(parts_.writing, driven);
    run.advance(Step::remove, run.record());
    parts_.table.finish(run);
  });
  if (removed) return;
  LockedRun run(driven);
  run->due_at = parts_.host.now() + retry_interval;
  run.enter(Phase::settled);
}

}  // namespace sandmoat::core
