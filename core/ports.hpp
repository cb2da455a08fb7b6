#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>

#include "core/failures.hpp"
#include "core/journal.hpp"
#include "core/prepared.hpp"

/// What the core needs from the program around it. It starts no thread and reads no clock of its own.
namespace sandmoat::core {

/// The longest that the answer to a stop, such as an end or an interrupt, waits for its record. The stop itself does
/// not.
inline constexpr Duration record_wait = std::chrono::milliseconds(700);
/// The longest that a write waits for an earlier write of the same run.
inline constexpr Duration write_queue_timeout = std::chrono::seconds(60);

/// The kinds of background work. A kind that is stuck, as on the store, must hold up no other kind. No job waits for
/// another job of its own kind to start, so each kind can have a bounded number of threads.
enum class Job : std::uint8_t {
  start,     ///< Makes or claims a sandbox.
  takeover,  ///< Connects to the sandbox of a dead host's run. Its processes cannot be killed until then.
  halt,      ///< Kills a run's processes, or decides to. It never uses the store.
  record,    ///< Reads or writes the store.
  save,      ///< Saves the snapshot of a run that has ended.
  removal,   ///< Lets go of a sandbox, or deletes it.
};

class Executor : public Interface {
 public:
  /// Runs `task` later, never inside this call. A task may block. `project` is whose share of the threads it takes,
  /// and is empty for the host's own work.
  virtual void post(Job job, const std::string& project, std::function<void()> task) = 0;
  /// Releases `lock` and waits on `changed` until `done` holds, for at most `limit`. Returns whether it holds.
  virtual bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable_any& changed, Duration limit,
                    const std::function<bool()>& done, const std::stop_token& stop) = 0;
};

/// The inside of sandboxes: their guests, sidecars and harnesses.
class Workloads : public Interface {
 public:
  /// Begins to prepare the template unless that is cached, or joins the work if it has begun. It may read the store and
  /// a Containerfile's context, but does not wait for the work, and does not throw. `for_pool` says that nobody is
  /// waiting: the answer may then be some seconds old, and what has just failed is not tried again.
  virtual PendingPreparation prepare(const std::string& template_name, const Template& base, bool for_pool) = 0;

  /// Sees the sandbox kept from its canary, if it has one, gives it what the template's `setup` left, and then starts
  /// the template's harness. Nothing of any task runs yet. Its run will have one of `models`, or none.
  virtual void warm(const Sandbox& sandbox, const Template& base, const Prepared& prepared,
                    const std::vector<Model>& models, bool pooled, const std::stop_token& stop) = 0;

  /// Throws unless a pooled sandbox's harness could take a run now.
  virtual void check(const std::string& sandbox, const std::stop_token& stop) = 0;
  /// Gives a pooled sandbox's sidecar its bootstrap value, and returns when it says that it has used it.
  virtual void deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) = 0;
  /// Gives a warm sandbox the files of the snapshot that its run starts from.
  virtual void restore(const Run& run, const std::stop_token& stop) = 0;
  /// What a run's record must keep of its sandbox's inside.
  struct Bound {
    std::string harness_state;
    std::string guest_key;
    std::vector<std::string> degraded;  ///< Beside those that the runtime knows of.
  };
  /// Gives a warm sandbox to its run, with its scoped key if identity is off.
  virtual Bound bind(const Run& run, const Environment& env, const std::string& key, const std::stop_token& stop) = 0;
  /// Whether its guest answered when it was last asked. This and `reported_usage` do not block.
  virtual bool answers(const std::string& sandbox) = 0;
  /// What its guest last said that it has used, if that can tell.
  virtual std::optional<Usage> reported_usage(const std::string& sandbox) = 0;
  /// Asks its guest anew, and waits briefly. One that does not answer is no failure.
  virtual void refresh_usage(const std::string& /*sandbox*/) {}
  /// Connects to the sandbox of a run whose host died. It does not use the store.
  virtual void attach(const Run& run) = 0;
  /// After `attach`: watches the commands that the dead host left, and records an end for its turns and approvals.
  /// May be repeated if it throws.
  virtual void resume(const Run& run) = 0;
  /// For a run that cannot be resumed: records an end for each command, turn and approval that has none.
  virtual void close_orphans(const Run& run) = 0;
  /// Kills the sandbox's processes, without waiting for the store. Throws unless the guest confirms it promptly.
  /// Unless the sandbox stays `readable`, the calls that are using it fail with `run_ended`.
  virtual void halt(const std::string& sandbox, bool readable) = 0;
  /// Saves the files of a run that has ended under the name in its `saving`, and returns the snapshot's id. If a dead
  /// host has done so already, it is the id of that one.
  virtual std::string save(const Run& run) = 0;
  /// False while a caller is downloading its files. Once it is true, no download can begin. It does not block.
  virtual bool close_downloads(const Run& /*run*/) { return true; }

  /// Keeps the artifacts of a run that has ended, unless its caller has them. A failure is recorded, and not thrown.
  virtual void keep_artifacts(const Run& /*run*/) {}

  /// Lets go of the sandbox, and returns once nothing more will be recorded for it. May be repeated.
  virtual void release(const std::string& sandbox) = 0;
  /// The same where its run goes on under another host, which will record how its commands end.
  virtual void leave(const std::string& sandbox) = 0;
};

}  // namespace sandmoat::core
