#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "core/admission.hpp"
#include "core/broker.hpp"
#include "core/callers.hpp"
#include "core/pool.hpp"
#include "core/projects.hpp"

namespace sandmoat::core {

/// Drives this host's runs through the lifecycle. Each step is stored before it is acted on, and a step that fails
/// is tried again by `tick` or `reconcile`. Starting, ending and recovery each have a source file of their own.
class Runs {
 public:
  static constexpr std::chrono::seconds artifact_grace{60};

  Runs(const Parts& parts, Projects& projects, Broker& broker, Callers& callers, Pool& pool)
      : parts_(parts), projects_(projects), broker_(broker), callers_(callers), pool_(pool) {}

  /// Admits the run, stores it and returns. It starts in the background.
  Run create(const RunRequest& request);
  /// Blocks until the run has started. Throws the cause if it ended instead.
  Run await_ready(const std::string& id);
  /// Any run of the store.
  std::optional<Run> find(const std::string& id);
  /// A run that this host drives. Throws for any other, saying why.
  Run driven(const std::string& id);
  /// Whether this host drives the run, and has finished taking it over.
  bool drives(const std::string& id);
  /// Keeps the run from being idle for as long as the result is held.
  std::shared_ptr<void> use(const std::string& id);
  Run update(const std::string& id, const Change& change, const std::string& actor);
  /// Returns once the run is revoked; deletion follows. May be repeated.
  Run end(const std::string& id, const Ending& ending);

  /// A turn or a foreground command starts. The run is `running` while there is any.
  void begin_work(const std::string& id, Note note);
  /// Never throws: the work is over whether or not the store can take the note. False if it could not.
  bool finish_work(const std::string& id, const Note& note);
  /// Stores the note of work that is over, with the step to `idle` if that is due.
  void record_finish(const std::string& id, Note note);
  /// Whether this host drives the run, and neither is ending.
  bool goes_on(const std::string& id);
  /// Records what has happened already, and so only logs it if the store fails.
  void try_record(const std::string& id, Note note);

  /// Ends the run on this sandbox, or replaces it in the pool, in the background.
  void sandbox_lost(const Loss& loss);
  /// Enforces deadlines and leases, keeps the pool, and repeats what failed. It does not block.
  void tick();
  /// Takes over or ends the runs of dead hosts, removes sandboxes that nobody owns, and prunes old records.
  void reconcile();
  /// The same, but only if a dead host has left runs. It is cheap otherwise.
  void adopt_orphans();
  /// Takes no more runs, and ends those that it has. With `leave_working`, those at work are left for another host.
  void shutdown(bool leave_working);
  [[nodiscard]] std::map<State, std::int64_t> census();

 private:
  /// What a start needs and the record leaves out.
  struct Launch {
    std::shared_ptr<const Policy> policy;
    Project project;
    Environment env;
    std::string key;
    std::optional<Pool::Warm> warm;
    Sandbox sandbox;
  };

  struct Held {
    std::mutex mutex;
    std::condition_variable changed;
    Run run;                         // As stored, except that `ending` is set as soon as it is decided.
    std::shared_ptr<Launch> launch;  // Until it is ready.
    std::stop_source starting;
    std::optional<Loss> loss;  // Reported while a claim was under way.
    bool busy = false;         // A task is starting it or tearing it down.
    bool attaching = false;
    bool halted = false;
    bool taken = false;     // By another host, while this one was cut off.
    bool checking = false;  // A task is reading its lease.
    int work = 0;
    int users = 0;
    Time last_used;
    Time not_before;  // Work waits until no cache can hold an earlier identity for its address.
    Time check_lease_at;
    Time keep_until;  // After its end, its files stay until then.
    Time retry_at;
  };
  using Handle = std::shared_ptr<Held>;

  // runs.cpp
  Handle hold(Run run);
  Handle held(const std::string& id);
  Handle require_held(const std::string& id);
  Run stored(const std::string& id);
  std::vector<Handle> all();
  void drop(const std::string& id);
  // These need the run's mutex held.
  void commit(Held& held, Run next, std::vector<Note> notes, const Admission& admission = {});
  void advance(Held& held, Step step, std::vector<Note> notes = {});
  void advance(Held& held, Run next, Step step, std::vector<Note> notes);
  void require_working(const Held& held) const;
  Error give_up(Held& held);
  void schedule(const Handle& held);

  // runs_start.cpp. None of these is called with the run's mutex held.
  void start(const Handle& held);
  void claim(Held& held, Launch& launch, const Pool::Warm& warm);
  void provision(Held& held, Launch& launch);
  std::string open_epoch(Held& held);
  void confirm_identity(Held& held, const Launch& launch, const std::string& bootstrap);
  void start_harness(Held& held, const Launch& launch);

  // runs_end.cpp
  void decide_end(Held& held, const Ending& ending);  // These three need the run's mutex held.
  void revoke(Held& held);
  void enforce(const Handle& held);
  void check_lease(const Handle& held);
  void tear_down(const Handle& held);

  // runs_recovery.cpp
  [[nodiscard]] bool may_adopt() const;
  void adopt(const std::string& id);
  void take_over(const Handle& held);
  void notice_losses();

  const Parts& parts_;
  Projects& projects_;
  Broker& broker_;
  Callers& callers_;
  Pool& pool_;
  std::mutex mutex_;
  std::map<std::string, Handle> held_;
  bool stopping_ = false;
};

/// The note that a run has entered its state.
Note state_note(const Run& run, const std::string& actor);
Error held_elsewhere(const Run& run);

}  // namespace sandmoat::core
