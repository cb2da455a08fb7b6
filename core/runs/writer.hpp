#pragma once

#include "core/runs/table.hpp"
#include "core/sandboxes.hpp"

namespace sandmoat::core {

/// The right to change one run's record, which one thread has at a time. So the run's writes reach the store in order.
///
/// It holds the run's mutex, but releases it for each call to the store or the runtime. The run may be given an
/// `ending` during any such call.
class RunWriter : public LockedRun {
 public:
  struct Parts {
    Host& host;
    Journal& journal;
    Executor& executor;
    const Sandboxes& sandboxes;
    RunTable& table;
  };
  /// Waits for the writer before it. Throws `unavailable` if that one is stuck.
  RunWriter(const Parts& parts, DrivenRun::Ptr run);
  ~RunWriter();
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;

  /// Releases the mutex for a call that may block.
  void unlocked(const std::function<void()>& call);

  /// Stores a note, and leaves the record as it is.
  void append(Note note);
  /// Stores `next` as the run's record, in the state that the run has. If another host has taken the run over, this
  /// one gives it up and throws.
  void save(Run next, std::vector<Note> notes = {}, const Admission& admission = {});
  /// The same, in the state that `step` leads to, and with a note of that. This is the only way to a new state.
  void advance(Step step, Run next, std::vector<Note> notes = {});

  /// These two correct the record in memory, where the sandbox differs from what was stored. The next write stores it.
  void set_resources(const Resources& resources) { run_->record_.resources = resources; }
  void set_deadline(Time deadline) { run_->record_.expires_at = deadline; }

  /// What the run has used by now, or the last figures if it cannot be measured.
  Usage measure();

 private:
  void store(Run next, std::vector<Note> notes, const Admission& admission);

  const Parts& parts_;
};

}  // namespace sandmoat::core
