#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include <sandmoat/scope_guard.hpp>

#include "core/admission.hpp"
#include "core/broker.hpp"
#include "core/callers.hpp"
#include "core/pool.hpp"
#include "core/projects.hpp"

namespace sandmoat::core {

/// Drives this host's runs through the lifecycle. Each step is stored before it is acted on, and a step that fails
/// is tried again by `tick` or `reconcile`. Starting, ending and recovery each have a source file of their own.
///
/// Stopping is the exception: a run is denied and its processes are killed first, and its end is stored after. So no
/// mutex here is held across a call to the store or the runtime. `Writer` keeps a run's writes in order instead.
class Runs {
 public:
  static constexpr std::chrono::seconds artifact_grace{60};
  /// How long a takeover is tried again, if the sandbox is running and cannot be connected to.
  static constexpr std::chrono::seconds takeover_timeout{15};

  Runs(const Parts& parts, Projects& projects, Broker& broker, Callers& callers, Pool& pool)
      : parts_(parts), projects_(projects), broker_(broker), callers_(callers), pool_(pool) {}

  /// Admits the run, stores it and returns. It starts in the background.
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
  ScopeGuard use(const std::string& id);
  Run update(const std::string& id, const Change& change, const std::string& actor);
  /// Denies the run and kills its processes; deletion follows. Returns once the run is `revoked`, or after
  /// `record_wait` with the state that the store still has. May be repeated.
  Run end(const std::string& id, const Ending& ending);

  /// A turn or a foreground command starts. The run is `running` while there is any.
  void begin_work(const std::string& id, Note note);
  /// The work is over, whether or not the store can take its note. It does not block.
  void finish_work(const std::string& id);
  /// Stores the note of work that is over, with the step to `idle` if that is due.
  void record_finish(const std::string& id, Note note);
  /// Whether this host drives the run, and neither is ending.
  bool goes_on(const std::string& id);
  /// Records what has happened already. If the store has not taken it after `record_wait`, it is stored later.
  void try_record(const std::string& id, Note note);

  /// Ends the run on this sandbox, or replaces it in the pool, in the background.
  void sandbox_lost(const Loss& loss);
  /// Enforces deadlines and leases, keeps the pool, and repeats what failed. It does not block.
  void tick();
  /// Stores what the runs have used, so that the figures outlive this host. Call it every second.
  void save_usage();
  /// Takes over or ends the runs of dead hosts, removes sandboxes that nobody owns, and prunes old records.
  void reconcile();
  /// The same, but only if a dead host has left runs. It is cheap otherwise.
  void adopt_orphans();
  /// Takes no more runs, and ends those that it has. With `leave_working`, those at work are left for another host.
  void shutdown(bool leave_working);
  /// How many runs and pooled sandboxes are in each state. It does not block.
  [[nodiscard]] std::map<State, std::int64_t> census();

 private:
  static constexpr std::chrono::seconds retry_interval{1};

  /// What a start needs and the record leaves out.
  struct Launch {
    std::shared_ptr<const Policy> policy;
    Project project;
    Environment env;
    std::string key;
    std::optional<Pool::Warm> warm;
    Sandbox sandbox;
  };

  /// How far this host has got with killing a run's processes.
  enum class Halt : std::uint8_t {
    unreachable,  // This host has no connection to the sandbox that could have started any.
    not_tried,
    under_way,
    failed,
    done,
  };

  struct Held {
    std::mutex mutex;
    std::condition_variable_any changed;
    Run run;                         // As stored, except that `ending` is set as soon as it is decided.
    std::shared_ptr<Launch> launch;  // Until it is ready.
    std::stop_source starting;
    std::vector<std::function<void()>> start_waiters;
    std::optional<Loss> loss;  // Reported while a claim was under way.
    Halt halt = Halt::unreachable;
    bool in_store = false;     // False while `create` is storing it.
    bool writing = false;      // A `Writer` exists.
    bool busy = false;         // A task is starting it, taking it over or removing it.
    bool revoking = false;     // A task is storing its end.
    bool checking = false;     // A task is reading its lease.
    bool taking_over = false;  // It is being taken over from a dead host.
    bool orphans = false;      // A dead host may have left work that has no end in the events.
    bool taken = false;        // By another host, while this one was cut off.
    int work = 0;
    int users = 0;
    int tries_after_end = 0;          // The tries at a takeover that have failed since it was revoked.
    Time attach_until = Time::max();  // When a takeover gives up on a sandbox that cannot be connected to.
    Time last_used;
    Time not_before;  // Work waits until no cache can hold an earlier identity for its address.
    Time check_lease_at;
    Time measured_at;
    Time halt_at;
    Time revoke_at;
    Time remove_at;   // Its removal waits until then at most for its processes to be killed.
    Time keep_until;  // After its end, its files stay until then.
    Time retry_at;
  };
  using Handle = std::shared_ptr<Held>;

  /// The right to change one run, which one thread has at a time. It holds the run's mutex, except within `unlocked`.
  /// The run may be given an `ending` whenever the mutex is released.
  class Writer {
   public:
    /// Throws `unavailable` if the writer before it is stuck.
    Writer(Executor& executor, Held& target);
    ~Writer();
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;

    /// Releases the mutex for a call to the store or the runtime.
    void unlocked(const std::function<void()>& call);

    Held& held;

   private:
    std::unique_lock<std::mutex> lock_;
  };

  // runs.cpp
  Handle hold(Run run);
  Handle held(const std::string& id);
  Handle require_held(const std::string& id);
  Run stored(const std::string& id);
  std::vector<Handle> all();
  void drop(const std::string& id);
  void append(Writer& writer, Note note);
  void commit(Writer& writer, Run next, std::vector<Note> notes, const Admission& admission = {});
  void advance(Writer& writer, Step step, std::vector<Note> notes = {});
  void advance(Writer& writer, Run next, Step step, std::vector<Note> notes);
  Usage measure(Writer& writer);
  // These need the run's mutex held.
  void require_working(const Held& held) const;
  Error give_up(Held& held);
  static void announce_start(Held& held);
  void schedule(const Handle& held);

  // runs_start.cpp. None of these is called with the run's mutex held.
  void start(const Handle& held);
  void claim(Held& held, Launch& launch, const Pool::Warm& warm);
  void provision(Held& held, Launch& launch);
  std::string open_epoch(Held& held);
  void confirm_identity(Held& held, const Launch& launch, const std::string& bootstrap);
  void start_harness(Held& held, const Launch& launch);

  // runs_end.cpp. The first five need the run's mutex held.
  void decide_end(Held& held, const Ending& ending);
  bool await_end(Held& held, std::unique_lock<std::mutex>& lock, Duration limit);
  void enforce(const Handle& held);
  void schedule_stop(const Handle& held);
  [[nodiscard]] bool may_remove(const Held& held) const;
  void check_lease(const Handle& held);
  void halt(const Handle& held, LogLevel failure_level);
  void revoke(const Handle& held);
  void remove(const Handle& held);

  // runs_recovery.cpp
  [[nodiscard]] bool may_adopt() const;
  void adopt(const std::string& id);
  void take_over(const Handle& held);
  std::optional<Ending> attach(const Handle& held, const Run& run);
  void resume(Held& held, const Run& run);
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
