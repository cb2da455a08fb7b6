#include "core/runs/saver.hpp"

#include "core/events.hpp"

namespace sandmoat::core {

void require_same_save(const Run& run, const std::string& name) {
  const bool saves = run.saving.is_due() || !run.saving.snapshot.empty();
  if (name == run.saving.name || (name.empty() && !saves)) return;
  if (!saves) throw cannot_work(run);
  throw Error(code::conflict, "the run " + run.id + " has ended, with its files saved as '" + run.saving.name + "'");
}

void Saver::rename(LockedRun& run, const std::string& name) const {
  const Run& record = run.record();
  const Time now = parts_.host.now();
  const bool has_files = run.phase() == Phase::settled && (now < run->keep_until || now < record.saving.held_until);
  if (record.ending && (!has_files || !record.saving.snapshot.empty())) return require_same_save(record, name);
  run.set_saving({.name = name});
}

bool Saver::may_save(const LockedRun& run) {
  return run.record().saving.is_due() && run.record().state == State::revoked && run->halt != Halt::not_tried &&
         run->halt != Halt::under_way;
}

bool Saver::may_hold_another(const Run& record) const {
  if (record.embedded || parts_.table.is_closed()) return false;
  const auto is_held = [&](const DrivenRun::Ptr& other) {
    return other->project == record.project && LockedRun(other).record().saving.held_until.has_value();
  };
  return std::ranges::count_if(parts_.table.all(), is_held) < max_held_sandboxes;
}

void Saver::save(const DrivenRun::Ptr& driven) const {
  const Run record = LockedRun(driven).record();
  const Halt halt = LockedRun(driven)->halt;
  const Error files_died(code::run_ended, "its files died first, with its sandbox or its host (the run's end: " +
                                              record.ending.value_or(Ending()).detail + ")");
  Saving saving{.name = record.saving.name};
  const auto failure = error_from([&] {
    if (halt == Halt::unreachable) throw Error(files_died);
    saving.snapshot = parts_.workloads.save(record);
  });
  std::vector<Note> notes;
  if (failure) {
    const bool lost = halt == Halt::failed && failure->code() == code::sandbox_failed;
    saving.error = lost ? files_died.what() : failure->what();
    notes.push_back(note_of(SaveFailed{saving.name, saving.error}));
    if (halt == Halt::done && may_hold_another(record)) {
      saving.held_until = std::min<Time>(parts_.host.now() + failed_save_hold, record.created_at + longest_life);
    }
  }
  {
    // A caller who sees the failure can try again at once, so the phase changes with it.
    LockedRun run(driven);
    if (parts_.table.is_closed()) saving.held_until.reset();
    run.set_saving(saving);
    run.enter(Phase::settled);
  }
  // If the store does not take this, the outcome is stored when the sandbox is removed.
  attempt(parts_.host, record.id, [&] {
    RunWriter run(parts_.writing, driven);
    if (run.phase() != Phase::given_up) run.save(run.record(), std::move(notes));
  });
}

}  // namespace sandmoat::core
