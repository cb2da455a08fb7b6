#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>

namespace sandmoat {

/// Runs jobs on a bounded number of threads, which start when they are needed and end when they have been idle,
/// except for the last.
///
/// Each job has an owner, such as a project. An owner's jobs start in order, owners take turns, and no owner gets more
/// threads than `is_fair_share` allows. A job that waits for another job of the same pool may wait for ever.
class WorkerPool {
 public:
  explicit WorkerPool(std::int64_t max_threads) : max_threads_(max_threads) {}
  /// Waits until every job is done, also those that jobs post meanwhile.
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Does not block. The job must not throw.
  void post(const std::string& owner, std::function<void()> job);
  /// If the system refuses a pool its first thread, the jobs wait until the next `post`, or until this is called.
  void retry();

 private:
  struct Owner {
    std::deque<std::function<void()>> waiting;
    std::int64_t running = 0;
  };
  using Owners = std::map<std::string, Owner>;
  using Threads = std::list<std::jthread>;

  void work(Threads::iterator self);
  // These two need the mutex held.
  std::list<Owners::iterator>::iterator next_in_turn();
  void find_worker();

  std::int64_t max_threads_;
  std::mutex mutex_;
  std::condition_variable called_;
  std::condition_variable thread_ended_;
  Owners owners_;
  std::list<Owners::iterator> turns_;  // The owners that have a job waiting.
  std::int64_t running_ = 0;
  std::int64_t idle_ = 0;
  bool calling_ = false;  // A thread is on its way to take a job, and will then call the next one.
  bool closing_ = false;
  Threads threads_;
  Threads ended_;
};

}  // namespace sandmoat
