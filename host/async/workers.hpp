#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <string>
#include <tuple>

#include <sandmoat/worker_pool.hpp>

#include "host/async/loop_thread.hpp"
#include "host/async/task.hpp"
#include "host/async/throttle.hpp"

namespace sandmoat::host {

/// The pools of threads. Work that can be stuck on one thing, such as the store, has a pool apart from work that must
/// go on meanwhile.
enum class Pool : std::uint8_t {
  reads,      ///< Callers' requests that only read, between their waits.
  writes,     ///< Callers' other requests.
  urgent,     ///< Requests that stop something, or ask whether the server is alive.
  followers,  ///< Reads of the store for streams of events.
  transfers,  ///< Calls that pull their bytes, such as an upload of an archive or the saving of a snapshot.
  commands,   ///< Recording the ends of commands.
  turns,      ///< A harness carrying out a turn.
  starts,     ///< Starting a run, filling the warm pool and taking a run over.
  halts,      ///< Killing a run's processes, which never waits for the store.
  records,    ///< Writes to the store that nobody waits for.
  removals,   ///< Deleting sandboxes.
  timers,     ///< What `Workers::every` repeats.
};

std::int64_t max_threads(Pool pool);

/// One project's share of one pool, as a place for tasks to run. They may block there.
class Lane : public Scheduler {
 public:
  Lane(WorkerPool& pool, Loop& loop, std::string project, std::shared_ptr<Throttle> throttle = nullptr)
      : pool_(pool), loop_(loop), project_(std::move(project)), throttle_(std::move(throttle)) {}

  void post(std::function<void()> step) override {
    if (throttle_) return throttle_->post(std::move(step));
    pool_.post(project_, std::move(step));
  }
  ScopeGuard when_ready(int fd, Direction wanted, std::function<void()> notify) override {
    return loop_.when_ready(fd, wanted, std::move(notify));
  }
  ScopeGuard after(Duration delay, std::function<void()> notify) override {
    return loop_.after(delay, std::move(notify));
  }

 private:
  WorkerPool& pool_;
  Loop& loop_;
  std::string project_;
  std::shared_ptr<Throttle> throttle_;
};

/// The threads of a host: the pools, and one loop that watches descriptors and timers for the tasks that wait.
/// `project` is whose share the work takes, and is empty for the host's own.
class Workers {
 public:
  /// `on_error` is told of what background work throws.
  explicit Workers(std::function<void(const std::exception_ptr&)> on_error);
  ~Workers() { drain(); }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  [[nodiscard]] Lane lane(Pool pool, std::string project);
  /// The lanes of one pool, project and `group` share a `Throttle`.
  [[nodiscard]] Lane throttled_lane(Pool pool, const std::string& project, const std::string& group);

  /// Runs `job` in the background.
  void post(Pool pool, const std::string& project, std::function<void()> job);
  /// Runs `task` on this thread until it first waits, and from then on in the background.
  void spawn(Pool pool, const std::string& project, Task<> task);
  /// Returns when all that `post` and `spawn` were given has ended.
  void drain();

  /// Repeats `job` with `interval` between one call and the next. Destroying the result waits for a call under way.
  ScopeGuard every(Duration interval, std::function<void()> job);

 private:
  WorkerPool& pool_of(Pool pool) { return pools_.at(static_cast<std::size_t>(pool)); }
  ScopeGuard repeat_on(const std::shared_ptr<Scheduler>& scheduler, Duration interval, std::function<void()> job);
  void begin_background();
  void end_background(const std::exception_ptr& failure);

  std::function<void(const std::exception_ptr&)> on_error_;
  std::mutex mutex_;
  std::condition_variable drained_;
  std::size_t in_background_ = 0;
  std::map<std::tuple<Pool, std::string, std::string>, std::weak_ptr<Throttle>> throttles_;
  LoopThread loop_;
  std::deque<WorkerPool> pools_;
  ScopeGuard upkeep_;
};

}  // namespace sandmoat::host
