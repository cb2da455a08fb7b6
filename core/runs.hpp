#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "core/admission.hpp"
#include "core/journal.hpp"
#include "core/ports.hpp"

namespace sandmoat::core {

/// Drives this host's runs through the lifecycle. Each step is stored before it is acted on, and a step that fails
/// is tried again by `tick`.
class Runs {
 public:
  static constexpr std::chrono::seconds artifact_grace{60};

  struct Parts {
    std::string host_id;
    Host& host;
    Runtime& runtime;
    RunStore& store;
    Journal& journal;
    Workloads& workloads;
    Executor& executor;
  };
  explicit Runs(Parts parts) : parts_(std::move(parts)) {}

  /// Stores the run and returns. It starts in the background.
  Run create(Admitted admitted);
  /// Blocks until the run has started. Throws the cause if it ended instead.
  Run await_ready(const std::string& id);
  /// Any run of the store.
  std::optional<Run> find(const std::string& id);
  /// A run that this host drives. Throws for any other, saying why.
  Run driven(const std::string& id);
  Run update(const std::string& id, const Limits& change, const std::string& actor);
  /// Returns once the run is revoked; deletion follows. May be repeated.
  Run end(const std::string& id, const Ending& ending);

  /// A turn or a foreground command starts. The run is `running` while there is any.
  void begin_work(const std::string& id, Note note);
  /// Never throws: the work is over whether or not the store can take the note.
  void finish_work(const std::string& id, Note note);
  /// Records what has happened already, and so only logs it if the store fails.
  void try_record(const std::string& id, Note note);

  /// Ends the run on this sandbox, in the background.
  void sandbox_lost(const Loss& loss);
  /// Enforces deadlines, and repeats what failed. It does not block.
  void tick();
  /// Ends the runs of dead hosts, and removes sandboxes that belong to no run.
  void reconcile();
  /// Ends every run, and takes no more.
  void shutdown();
  [[nodiscard]] std::map<State, std::int64_t> census();

 private:
  struct Held {
    std::mutex mutex;
    std::condition_variable changed;
    Run run;  // As stored, except that `ending` is set as soon as it is decided.
    std::stop_source starting;
    bool busy = false;  // A task is starting it or tearing it down.
    bool halted = false;
    int work = 0;
    Time keep_until;  // After its end, its files stay until then.
    Time retry_at;
  };
  using Handle = std::shared_ptr<Held>;

  Handle hold(Run run, bool busy);
  Handle held(const std::string& id);
  Handle require_held(const std::string& id);
  Run stored(const std::string& id);
  std::vector<Handle> all();
  void drop(const std::string& id);

  // These need the run's mutex held.
  void commit(Held& held, Run next, std::vector<Note> notes);
  void advance(Held& held, Step step, std::vector<Note> notes = {});
  void require_working(const Held& held) const;
  void decide_end(Held& held, const Ending& ending);
  void schedule(const Handle& held);

  void provision(const Handle& held, const Environment& env);
  void tear_down(const Handle& held);
  void end_later(const Handle& held, const Ending& ending);
  /// False, with a warning in the log, if `step` throws.
  bool attempt(const std::string& id, const std::function<void()>& step) const;

  Parts parts_;
  std::mutex mutex_;
  std::map<std::string, Handle> held_;
  bool stopping_ = false;
};

}  // namespace sandmoat::core
