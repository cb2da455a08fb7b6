#pragma once

#include <map>

#include "core/runs/activity.hpp"
#include "core/runs/drainer.hpp"
#include "core/runs/recovery.hpp"
#include "core/runs/updater.hpp"

namespace sandmoat::core {

/// Drives this host's runs through the lifecycle. Each step is stored before it is acted on, and a step that fails
/// is tried again by `tick` or `reconcile`.
///
/// Stopping is the exception: a run is denied and its processes are killed first, and its end is stored after. So no
/// mutex is held across a call to the store or the runtime. `RunWriter` keeps a run's writes in order instead.
///
/// This class is what callers see. The work is done by the classes in core/runs/; read phase.hpp there first.
class Runs {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Runtime& runtime;
    Store& store;
    Journal& journal;
    Workloads& workloads;
    Executor& executor;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Projects& projects;
    Broker& broker;
    Callers& callers;
    Pool& pool;
  };
  explicit Runs(const Parts& parts);

  /// Admits the run, stores it and returns. It starts in the background. Throws `RefusedWhileDraining`.
  Run create(const RunRequest& request);
  /// Calls `notify` once, as soon as the run takes work, is ending, or is not driven by this host. That may be within
  /// this call. `notify` is called with a mutex held, so it may only wake a task.
  void when_started(const std::string& id, std::function<void()> notify);
  /// The run, if it has started. Otherwise throws the cause. It reads the store only if this host does not drive it.
  Run started(const std::string& id);
  /// Any run of the store, with its ending if this host has yet to store that.
  std::optional<Run> find(const std::string& id);
  /// The run, if this host drives it. It does not read the store.
  std::optional<Run> find_driven(const std::string& id);
  /// A run that this host drives. Throws for any other, saying why.
  Run driven(const std::string& id);
  /// Whether this host drives the run, and has finished taking it over.
  bool drives(const std::string& id);
  /// Keeps the run from being idle for as long as the result is held.
  ScopeGuard use(const std::string& id) { return activity_.use(id); }
  Run update(const std::string& id, const Change& change, const std::string& actor) {
    return updater_.update(table_.require(id), change, actor);
  }
  /// As `Updater::preview`.
  Run preview(const Run& before, const Change& change) { return updater_.preview(before, change); }
  /// Denies the run and kills its processes; deletion follows. Returns once the run is `revoked`, or after
  /// `record_wait` with the state that the store still has. May be repeated. `save` is as `Saver::rename` takes it.
  Run end(const std::string& id, const Ending& ending, const std::optional<std::string>& save = {});

  /// A turn or a foreground command starts. The run is `running` while there is any.
  void begin_work(const std::string& id, Note note) { activity_.begin_work(id, std::move(note)); }
  /// The work is over, whether or not the store can take its note. It does not block.
  void finish_work(const std::string& id, Outcome outcome) { activity_.finish_work(id, outcome); }
  /// Stores the note of work that is over, with the step to `idle` if that is due.
  void record_finish(const std::string& id, Note note) { activity_.record_finish(id, std::move(note)); }
  /// Whether this host drives the run, the run has no ending, and the host is not stopping.
  bool goes_on(const std::string& id);
  /// Records what has happened already. If the store has not taken it after `record_wait`, it is stored later.
  void try_record(const std::string& id, Note note) { activity_.try_record(id, std::move(note)); }

  /// Ends the run on this sandbox, or replaces it in the pool, in the background.
  void sandbox_lost(const Loss& loss) { recovery_.sandbox_lost(loss); }
  /// Enforces deadlines and leases, keeps the pool, and repeats what failed. It does not block.
  void tick();
  /// Stores what the runs have used, so that the figures outlive this host. Call it every second.
  void save_usage() { activity_.save_usage(); }
  /// Takes over or ends the runs of dead hosts, removes sandboxes that nobody owns, and prunes old records.
  void reconcile() { recovery_.reconcile(); }
  /// The same, but only if a dead host has left runs. It is cheap otherwise.
  void adopt_orphans() { recovery_.adopt_orphans(); }
  Drainer& drainer() { return drainer_; }
  /// Takes no more runs, and ends those that it has. With `leave_working`, those at work are left for another host.
  void shutdown(bool leave_working);
  /// How many runs and pooled sandboxes are in each state. It does not block.
  [[nodiscard]] std::map<State, std::int64_t> census();

 private:
  Parts parts_;
  RunTable table_;
  RunWriter::Parts writing_;
  Stopper stopper_;
  Saver saver_;
  Starter starter_;
  Takeover takeover_;
  Dispatcher dispatcher_;
  Drainer drainer_;
  Recovery recovery_;
  Updater updater_;
  Activity activity_;
};

}  // namespace sandmoat::core
