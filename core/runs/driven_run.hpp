#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "core/ports.hpp"
#include "core/runs/phase.hpp"

namespace sandmoat::core {

/// How long a step that failed waits before it is tried again.
inline constexpr std::chrono::seconds retry_interval{1};

struct StartPlan;

/// A call to the store that one job at a time makes for a run, whatever its phase.
class Chore {
 public:
  [[nodiscard]] bool is_due(Time now) const { return due_at_ && now >= *due_at_; }
  /// It is not due again until `repeat_at`.
  void begin() { due_at_.reset(); }
  void repeat_at(Time time) { due_at_ = time; }
  /// Makes it due now, unless a job has it.
  void hurry() {
    if (due_at_) due_at_ = Time();
  }

 private:
  std::optional<Time> due_at_ = Time();
};

/// The time by which a step of a run's start must be over.
struct StartLimit {
  Time at;
  const char* failure = "the sandbox was not ready within 65 seconds";
};

/// What this host knows of a run besides its record and its phase. None of it is stored.
struct Progress {
  Time due_at;  ///< The job that the run's phase calls for does not begin before this.

  // While it starts.
  std::shared_ptr<StartPlan> plan;
  std::optional<StartLimit> start_limit;  ///< In place of the usual one.
  std::optional<Loss> loss;               ///< Reported while a claim was under way.

  // While it is taken over.
  Orphans orphans = Orphans::none;
  std::optional<Note> taken_over;   ///< Every try writes this same note, so that it is stored once.
  Time attach_until = Time::max();  ///< When to give up on a sandbox that cannot be connected to.
  int tries_after_end = 0;          ///< The tries that have failed since it was revoked.

  // While it takes work.
  int work = 0;   ///< Its turns and foreground commands.
  int users = 0;  ///< The holders of `Runs::use`.
  Time last_used;
  Time measured_at;
  Chore lease_check;

  // Once it has an ending.
  Halt halt = Halt::unreachable;
  Time halt_at;
  Chore revocation;
  Time remove_at;   ///< Its removal waits until then at most for its processes to be killed.
  Time keep_until;  ///< Its files stay until then.
};

/// A run that this host drives. All that can change in it is reached through a `LockedRun`.
class DrivenRun {
 public:
  using Ptr = std::shared_ptr<DrivenRun>;

  DrivenRun(Run record, Phase phase, Progress progress = {})
      : id(record.id),
        project(record.project),
        record_(std::move(record)),
        phase_(phase),
        progress_(std::move(progress)) {}

  /// Is stopped when the run gets an ending.
  [[nodiscard]] std::stop_token until_ending() const { return ending_.get_token(); }

  const std::string id;
  const std::string project;

 private:
  friend class LockedRun;
  friend class RunWriter;

  std::stop_source ending_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  Run record_;
  Phase phase_;
  Progress progress_;
  bool has_writer_ = false;
  std::optional<std::pair<Step, Note>> unconfirmed_;  // The last step and its note, until the store confirms them.
  std::vector<std::function<void()>> start_waiters_;
};

/// Holds a run's mutex. A function that needs the mutex held takes one of these. Ends and deadlines need that mutex
/// too, so nothing may call the store, the runtime or the sandbox while it has one.
class LockedRun {
 public:
  explicit LockedRun(DrivenRun::Ptr run) : run_(std::move(run)), lock_(run_->mutex_) {}
  LockedRun(const LockedRun&) = delete;
  LockedRun& operator=(const LockedRun&) = delete;
  ~LockedRun() = default;

  [[nodiscard]] const DrivenRun::Ptr& handle() const { return run_; }
  /// As stored, except that it has its `ending` as soon as that is decided.
  [[nodiscard]] const Run& record() const { return run_->record_; }
  [[nodiscard]] Phase phase() const { return run_->phase_; }
  Progress* operator->() { return &run_->progress_; }
  const Progress* operator->() const { return &run_->progress_; }

  /// Throws unless phase.hpp allows the change. A run that was given up stays so, whatever its last job reports.
  void enter(Phase next);
  /// Cuts short its start, if that is under way.
  void set_ending(const Ending& ending, Time now);
  /// The run's next write stores it.
  void set_usage(const Usage& usage) { run_->record_.usage = usage; }
  /// Likewise.
  void set_saving(const Saving& saving) { run_->record_.saving = saving; }
  void set_outcome(Outcome outcome) { run_->record_.outcome = outcome; }

  /// Throws unless the run can be given work now.
  void require_working(Time now) const;

  /// As `Runs::when_started`.
  void when_started(std::function<void()> notify);
  /// Releases the mutex until `done` holds, for at most `limit`. Returns whether it holds.
  bool wait(Executor& executor, Duration limit, const std::function<bool()>& done);
  /// Has those who wait for the run look at it again. Changes of its record or its phase do so by themselves.
  void notify();

 private:
  friend class RunWriter;

  DrivenRun::Ptr run_;
  std::unique_lock<std::mutex> lock_;
};

Error held_elsewhere(const Run& run);
Error being_taken_over(const Run& run);

}  // namespace sandmoat::core
