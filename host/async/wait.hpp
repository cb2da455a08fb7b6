#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <stop_token>
#include <vector>

#include "host/async/task.hpp"

/// The things that a task can wait for.
namespace sandmoat::host {

/// Wakes one task. A `notify` that comes while it is not waiting ends its next wait at once.
class Signal {
 public:
  /// Any thread may call it, also with a mutex held.
  void notify() { wake(true); }
  /// False if `timeout` passed or `stop` fired first.
  Task<bool> wait(Duration timeout = forever, std::stop_token stop = {});

 private:
  struct Sleep;
  void wake(bool notified);

  std::mutex mutex_;
  bool notified_ = false;
  bool given_up_ = false;
  std::coroutine_handle<> sleeper_;
  Scheduler* scheduler_ = nullptr;
};

/// A condition variable for any number of tasks. It must outlive them.
class Condition {
 public:
  /// Call it after the change, with or without the mutex that guards the change.
  void notify_all();
  /// Returns whether `holds`, which takes any mutex that it needs.
  Task<bool> wait_until(std::function<bool()> holds, Duration timeout = forever, std::stop_token stop = {});

 private:
  std::mutex mutex_;
  std::set<Signal*> waiting_;
};

/// False if `stop` fired.
Task<bool> sleep_for(Duration length, std::stop_token stop = {});

/// False if `timeout` passed or `stop` fired first. A descriptor that has failed or hung up is ready.
Task<bool> until_ready(int fd, Direction wanted, Duration timeout = forever, std::stop_token stop = {});

/// Runs the tasks side by side, perhaps on several threads, until all have ended. Then it throws the first failure.
Task<> when_all(std::vector<Task<>> tasks);

/// Runs `task` on this thread to its end, for code that is not a task itself.
void block_on(Task<> task);

namespace detail {
template <class T>
Task<> store_result(Task<T> task, std::optional<T>* result) {
  result->emplace(co_await task);
}
}  // namespace detail

template <class T>
T block_on(Task<T> task) {
  std::optional<T> result;
  block_on(detail::store_result(std::move(task), &result));
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): a failure was thrown.
}

}  // namespace sandmoat::host
