#include "core/runs/takeover.hpp"

#include "core/events.hpp"

namespace sandmoat::core {
namespace {

constexpr int max_tries_after_end = 3;

// Whether the run has ended in a way that leaves its files readable for a while.
bool keeps_files(const Run& run) { return run.ending && run.ending->reason == end_reason::deadline; }

Ending host_lost(const std::string& more = "") { return {end_reason::host_lost, "its host died" + more}; }

}  // namespace

DrivenRun::Ptr Takeover::begin(const Run& record) const {
  Progress progress{.orphans = Orphans::possible};
  if (keeps_files(record)) {
    progress.keep_until = std::min<Time>(record.expires_at + artifact_grace, record.created_at + longest_life);
  }
  auto driven = std::make_shared<DrivenRun>(record, Phase::attach_due, std::move(progress));
  return parts_.table.add(driven) ? driven : nullptr;
}

void Takeover::attach(const DrivenRun::Ptr& driven) const {
  const Run record = LockedRun(driven).record();
  std::optional<Ending> ending;
  const bool answered = attempt(parts_.host, record.id, [&] { ending = connect(driven, record); });

  LockedRun run(driven);
  if (run.phase() == Phase::given_up) return parts_.table.leave(run);  // There was nothing to leave at the time.
  if (!answered) {
    retry(run, Phase::attach_due);
  } else if (ending) {
    abandon(run, *ending);
  } else {
    run->halt = Halt::not_tried;
    run.enter(Phase::resume_due);
  }
}

// Returns why the run cannot go on, if it cannot. A run that was at work goes on if its sandbox does. One that was
// starting cannot, because the values of its variables were only in its host's memory.
std::optional<Ending> Takeover::connect(const DrivenRun::Ptr& driven, const Run& record) const {
  const bool unsaved = record.ending && (record.saving.is_due() || record.saving.held_until);
  if (record.embedded || !(takes_work(record.state) || keeps_files(record) || unsaved)) return host_lost();
  const auto sandbox = parts_.runtime.inspect(record.sandbox);
  if (!sandbox || !sandbox->running) return host_lost();
  const auto failure = error_from([&] {
    // The host may have died in the middle of a resize.
    if (!record.ending) parts_.runtime.resize(record.sandbox, record.resources);
    parts_.workloads.attach(record);
  });
  if (!failure) return std::nullopt;
  const Time now = parts_.host.now();
  LockedRun run(driven);
  run->attach_until = std::min(run->attach_until, now + takeover_timeout);
  if (now < run->attach_until) throw Error(*failure);
  return host_lost(std::string(", and its sandbox could not be taken over: ") + failure->what());
}

void Takeover::resume(const DrivenRun::Ptr& driven) const {
  const bool resumed = attempt(parts_.host, driven->id, [&] {
    RunWriter run(parts_.writing, driven);
    const Run record = run.record();
    if (run->orphans == Orphans::possible) run.unlocked([&] { parts_.workloads.resume(record); });
    run->orphans = Orphans::none;
    if (!run->taken_over) run->taken_over = note_of(RunTakenOver{});
    const Note note = *run->taken_over;
    if (!run.record().ending && record.state == State::running) {
      run.set_outcome(Outcome::none);  // Its commands go on, but no longer in the foreground.
      run.advance(Step::finish_work, run.record(), {note});
    } else if (!run.record().ending) {
      run.append(note);
    }
    run->last_used = parts_.host.now();
    run.enter(Phase::settled);
  });
  LockedRun run(driven);
  if (!resumed) retry(run, Phase::resume_due);
  leave_if_stopping(run);
}

void Takeover::abandon(LockedRun& run, const Ending& ending) const {
  if (run.record().state == State::running) run.set_outcome(Outcome::failed);
  parts_.stopper.decide(run, ending);
  run.enter(Phase::settled);
}

void Takeover::retry(LockedRun& run, Phase due) const {
  // A run that has ended is only taken over for its files. That must not put off its removal for long.
  if (run.record().state == State::revoked && ++run->tries_after_end >= max_tries_after_end) {
    return abandon(run, host_lost());
  }
  run->due_at = parts_.host.now() + retry_interval;
  run.enter(due);
}

// `Runs::shutdown` may have come before this host was connected to the sandbox, when there was nothing to leave.
void Takeover::leave_if_stopping(const LockedRun& run) const {
  if (parts_.table.is_closed() && !run.record().ending) parts_.table.leave(run);
}

}  // namespace sandmoat::core
