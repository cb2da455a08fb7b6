#include "core/runs/writer.hpp"

#include <sandmoat/scope_guard.hpp>

#include "core/events.hpp"

namespace sandmoat::core {

RunWriter::RunWriter(const Parts& parts, DrivenRun::Ptr run) : LockedRun(std::move(run)), parts_(parts) {
  if (!wait(parts_.executor, write_queue_timeout, [this] { return !run_->has_writer_; })) throw store_is_stalled();
  run_->has_writer_ = true;
}

RunWriter::~RunWriter() {
  run_->has_writer_ = false;
  run_->changed_.notify_all();
}

void RunWriter::unlocked(const std::function<void()>& call) {
  lock_.unlock();
  const ScopeGuard lock_again([this] { lock_.lock(); });
  call();
}

void RunWriter::append(Note note) {
  unlocked([&] { parts_.journal.append(run_->project, run_->id, std::move(note)); });
}

void RunWriter::save(Run next, std::vector<Note> notes, const Admission& admission) {
  next.state = record().state;
  store(std::move(next), std::move(notes), admission);
}

void RunWriter::advance(Step step, Run next, std::vector<Note> notes) {
  if (record().ending && step != Step::end && step != Step::remove) throw cannot_work(record());
  next.state = record().state.after(step, record().identity);
  const std::string actor = step == Step::end && next.ending ? next.ending->actor : host_actor;
  // An earlier try at this step may have been stored although it seemed to fail. With its note, it is recorded once.
  auto& unconfirmed = run_->unconfirmed_;
  if (!unconfirmed || unconfirmed->first != step) unconfirmed.emplace(step, state_note(next, actor));
  // The notes of a piece of work lie between the note of `running` and that of `idle`.
  notes.insert(step == Step::begin_work ? notes.begin() : notes.end(), unconfirmed->second);
  store(std::move(next), std::move(notes), {});
  unconfirmed.reset();
}

void RunWriter::store(Run next, std::vector<Note> notes, const Admission& admission) {
  bool ours = false;
  unlocked([&] { ours = parts_.journal.update(next, std::move(notes), admission); });
  if (!ours) {
    parts_.table.give_up(*this);
    throw held_elsewhere(record());
  }
  // An end that was decided during the write stands, and so does what is to be saved at that end.
  next.saving = record().saving;
  next.outcome = record().outcome;
  next.ending = record().ending;
  next.ended_at = record().ended_at;
  run_->record_ = std::move(next);
  notify();
}

Usage RunWriter::measure() {
  const std::string sandbox = record().sandbox;
  std::optional<Usage> usage;
  unlocked([&] { attempt(parts_.host, sandbox, [&] { usage = parts_.sandboxes.usage(sandbox); }); });
  run_->progress_.measured_at = parts_.host.now();
  return usage.value_or(record().usage);
}

}  // namespace sandmoat::core
