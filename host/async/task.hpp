#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "host/async/scheduler.hpp"

namespace sandmoat::host {

template <class T>
class Task;

namespace detail {

/// What every task keeps, whatever it returns.
struct TaskState {
  Scheduler* scheduler = nullptr;
  Scheduler* callers_scheduler = nullptr;
  std::coroutine_handle<> caller;
  std::exception_ptr failure;
  /// Set by whichever comes first, the caller's suspension or the task's end. The second one carries the caller on.
  /// Returning the caller's handle would be simpler, but below -O2 GCC then grows the stack with every `co_await`.
  std::atomic<bool> met = false;

  struct End : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> ended) const noexcept {
      TaskState& state = ended.promise();
      if (!state.met.exchange(true)) return;
      if (state.scheduler == state.callers_scheduler) return state.caller.resume();
      state.callers_scheduler->post([caller = state.caller] { caller.resume(); });
    }
  };

  std::suspend_always initial_suspend() noexcept { return {}; }
  End final_suspend() noexcept { return {}; }
  void unhandled_exception() { failure = std::current_exception(); }
};

template <class T>
struct TaskPromise : TaskState {
  Task<T> get_return_object() { return Task<T>(std::coroutine_handle<TaskPromise>::from_promise(*this)); }
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access): it did not fail.
  std::optional<T> value;
};

template <>
struct TaskPromise<void> : TaskState {
  Task<void> get_return_object();
  void return_void() {}
  void take() {}
};

}  // namespace detail

/// Work that can wait without holding a thread. It starts when it is awaited, on the scheduler of the task that awaits
/// it. It may be on another thread after any `co_await`, so no mutex may be held across one.
///
/// GCC 12 destroys a lambda or a `{...}` struct twice if it is written inside a `co_await` expression. Name it first.
template <class T = void>
class [[nodiscard]] Task {
 public:
  using promise_type = detail::TaskPromise<T>;

  explicit Task(std::coroutine_handle<promise_type> frame) : frame_(frame) {}
  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (frame_) frame_.destroy();
  }

  [[nodiscard]] bool await_ready() const noexcept { return false; }
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> caller) {
    detail::TaskState& state = frame_.promise();
    state.scheduler = state.callers_scheduler = caller.promise().scheduler;
    state.caller = caller;
    frame_.resume();
    return !state.met.exchange(true);
  }
  T await_resume() {
    if (frame_.promise().failure) std::rethrow_exception(std::exchange(frame_.promise().failure, nullptr));
    return frame_.promise().take();
  }

 private:
  std::coroutine_handle<promise_type> frame_;
};

inline Task<void> detail::TaskPromise<void>::get_return_object() {
  return Task<void>(std::coroutine_handle<TaskPromise>::from_promise(*this));
}

/// `co_await ThisScheduler()` gives the scheduler that the task is on.
class ThisScheduler : public std::suspend_always {
 public:
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> task) {
    scheduler_ = task.promise().scheduler;
    return false;
  }
  [[nodiscard]] Scheduler* await_resume() const { return scheduler_; }

 private:
  Scheduler* scheduler_ = nullptr;
};

/// After `co_await SwitchTo(other)` the task is on that scheduler, behind the work that was waiting there. Its caller
/// stays where it was. The scheduler must outlive the task, so it cannot be one of the task's own variables.
class SwitchTo : public std::suspend_always {
 public:
  explicit SwitchTo(Scheduler* other) : other_(other) {}

  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> task) const {
    task.promise().scheduler = other_;
    other_->post([task] { task.resume(); });
  }

 private:
  Scheduler* other_;
};

/// Runs `task` on another scheduler. The caller carries on where it was.
template <class T>
Task<T> run_on(Scheduler* other, Task<T> task) {
  const Scheduler* here = co_await ThisScheduler();
  if (here != other) co_await SwitchTo(other);
  co_return co_await task;
}

/// Runs a task that may block on `lane`, unless the caller has a thread to itself already.
template <class T>
Task<T> offload(Scheduler* lane, Task<T> task) {
  const Scheduler* here = co_await ThisScheduler();
  if (here != lane && !here->is_dedicated()) co_await SwitchTo(lane);
  co_return co_await task;
}

/// A task that only calls `function`, as `offload` needs for a call that blocks.
template <class Function>
Task<std::invoke_result_t<Function&>> as_task(Function function) {
  co_return function();
}

/// Starts `task` on this thread, and returns when it first waits. It carries on on `scheduler`. At its end it is
/// destroyed, and then `done` gets what it threw, or null. `done` must not throw.
void start(Scheduler* scheduler, Task<> task, std::function<void(std::exception_ptr)> done);

}  // namespace sandmoat::host
