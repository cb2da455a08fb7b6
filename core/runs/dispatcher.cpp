#include "core/runs/dispatcher.hpp"

namespace sandmoat::core {

// A job takes the run's mutex before it does anything. So throughout this file, a job is marked as under way only after
// `post` has succeeded.
void Dispatcher::review(LockedRun& run) const {
  if (is_final(run.phase())) return;
  parts_.stopper.enforce_limits(run);
  const Run& record = run.record();
  if (!record.ending && record.identity && takes_work(record.state) && run->lease_check.is_due(parts_.clock.now())) {
    post(run, Job::record, [this](const auto& driven) { parts_.stopper.check_lease(driven); });
    run->lease_check.begin();
  }
  dispatch(run);
}

void Dispatcher::dispatch(LockedRun& run) const {
  if (is_final(run.phase()) || run.phase() == Phase::admitting) return;
  const Time now = parts_.clock.now();
  if (run.record().ending) dispatch_stop(run, now);
  if (now >= run->due_at) dispatch_phase(run);
}

void Dispatcher::dispatch_stop(LockedRun& run, Time now) const {
  const bool revoked = has_ended(run.record().state);
  const bool first_try = run->halt == Halt::not_tried && (revoked || now >= run->halt_at);
  // After a halt has failed, the sandbox is removed instead. But that has to wait for the store, so until the run is
  // revoked the halt is tried again.
  const bool next_try = run->halt == Halt::failed && !revoked && now >= run->halt_at;
  if (first_try || next_try) {
    // A lost sandbox cannot be halted, so a failure is only news if the files were to be kept, or if it lasts.
    const LogLevel level = next_try || now < run->keep_until ? LogLevel::warning : LogLevel::debug;
    post_stop(run, Job::halt, [this, level](const auto& driven) { parts_.stopper.halt(driven, level); });
    run->halt = Halt::under_way;
  }
  if (!revoked && run->revocation.is_due(now)) {
    post_stop(run, Job::record, [this](const auto& driven) { parts_.stopper.revoke(driven); });
    run->revocation.begin();
  }
}

void Dispatcher::dispatch_phase(LockedRun& run) const {
  if (run.phase() == Phase::start_due && run.record().ending) {
    run->plan.reset();
    run.enter(Phase::settled);
  }
  if (run.phase() == Phase::start_due) {
    post(run, Job::start, [this](const auto& driven) { parts_.starter.start(driven); });
    run.enter(Phase::starting);
  } else if (run.phase() == Phase::attach_due) {
    post(run, Job::takeover, [this](const auto& driven) { parts_.takeover.attach(driven); });
    run.enter(Phase::attaching);
  } else if (run.phase() == Phase::resume_due) {
    post(run, Job::record, [this](const auto& driven) { parts_.takeover.resume(driven); });
    run.enter(Phase::resuming);
  } else if (run.phase() == Phase::settled && Saver::may_save(run)) {
    post(run, Job::save, [this](const auto& driven) { parts_.saver.save(driven); });
    run.enter(Phase::saving);
  } else if (run.phase() == Phase::settled && parts_.stopper.may_remove(run)) {
    post(run, Job::removal, [this](const auto& driven) { parts_.stopper.remove(driven); });
    run.enter(Phase::removing);
  }
}

void Dispatcher::post(const LockedRun& run, Job job, Work work) const {
  parts_.executor.post(job, run.record().project, [this, driven = run.handle(), work = std::move(work)] {
    work(driven);
    LockedRun after(driven);
    review(after);
  });
}

// Until the run is revoked, only a tick repeats a halt or a revocation. Otherwise two slow failures could start each
// other for ever, and hold up a shutdown.
void Dispatcher::post_stop(const LockedRun& run, Job job, Work work) const {
  parts_.executor.post(job, run.record().project, [this, driven = run.handle(), work = std::move(work)] {
    work(driven);
    LockedRun after(driven);
    if (has_ended(after.record().state)) dispatch(after);
  });
}

}  // namespace sandmoat::core
