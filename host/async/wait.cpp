#include "host/async/wait.hpp"

#include <memory>

#include "host/async/loop.hpp"

namespace sandmoat::host {
namespace {

// The outermost coroutine of a task. Nobody awaits it, so it frees itself.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }

    promise_type(Scheduler* first, const Task<>& /*task*/, const std::function<void(std::exception_ptr)>& /*done*/)
        : scheduler(first) {}
    Scheduler* scheduler;
  };
};

Detached run_detached(Scheduler* /*scheduler*/, Task<> task, std::function<void(std::exception_ptr)> done) {
  std::exception_ptr failure;
  try {
    Task<> owned = std::move(task);
    co_await owned;
  } catch (...) {
    failure = std::current_exception();
  }
  done(std::move(failure));
}

}  // namespace

void start(Scheduler* scheduler, Task<> task, std::function<void(std::exception_ptr)> done) {
  run_detached(scheduler, std::move(task), std::move(done));
}

struct Signal::Sleep : std::suspend_always {
  explicit Sleep(Signal* on) : signal(on) {}

  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> task) const {
    const std::scoped_lock lock(signal->mutex_);
    if (signal->notified_ || signal->given_up_) return false;
    signal->sleeper_ = task;
    signal->scheduler_ = task.promise().scheduler;
    return true;
  }

  Signal* signal;
};

void Signal::wake(bool notified) {
  std::unique_lock lock(mutex_);
  notified_ |= notified;
  given_up_ |= !notified;
  const std::coroutine_handle<> sleeper = std::exchange(sleeper_, nullptr);
  Scheduler* scheduler = scheduler_;
  lock.unlock();  // The task may destroy this object as soon as it runs.
  if (sleeper) scheduler->post([sleeper] { sleeper.resume(); });
}

Task<bool> Signal::wait(Duration timeout, std::stop_token stop) {
  {
    Scheduler* scheduler = co_await ThisScheduler();
    const std::function<void()> give_up = [this] { wake(false); };
    const ScopeGuard timer = timeout == forever ? ScopeGuard() : scheduler->after(timeout, give_up);
    const std::stop_callback on_stop(stop, give_up);
    co_await Sleep(this);
  }
  const std::scoped_lock lock(mutex_);
  given_up_ = false;
  co_return std::exchange(notified_, false);
}

void Condition::notify_all() {
  const std::scoped_lock lock(mutex_);
  for (Signal* signal : waiting_) signal->notify();
}

Task<bool> Condition::wait_until(std::function<bool()> holds, Duration timeout, std::stop_token stop) {
  using std::chrono::steady_clock;
  const auto began = steady_clock::now();
  Signal changed;
  const ScopeGuard leave([this, &changed] {
    const std::scoped_lock lock(mutex_);
    waiting_.erase(&changed);
  });
  {
    const std::scoped_lock lock(mutex_);
    waiting_.insert(&changed);
  }
  while (!holds()) {
    const Duration left =
        timeout == forever ? forever : timeout - std::chrono::floor<Duration>(steady_clock::now() - began);
    if (left <= Duration() || stop.stop_requested()) co_return false;
    co_await changed.wait(left, stop);
  }
  co_return true;
}

Task<bool> sleep_for(Duration length, std::stop_token stop) {
  Signal never;
  co_await never.wait(length, stop);
  co_return !stop.stop_requested();
}

Task<bool> until_ready(int fd, Direction wanted, Duration timeout, std::stop_token stop) {
  Scheduler* scheduler = co_await ThisScheduler();
  Signal ready;
  const ScopeGuard watch = scheduler->when_ready(fd, wanted, [&ready] { ready.notify(); });
  co_return co_await ready.wait(timeout, stop);
}

Task<> when_all(std::vector<Task<>> tasks) {
  Scheduler* scheduler = co_await ThisScheduler();
  Signal all_ended;
  std::atomic<std::size_t> left = tasks.size();
  std::atomic<bool> failed = false;
  std::exception_ptr first_failure;
  for (Task<>& task : tasks) {
    start(scheduler, std::move(task), [&](std::exception_ptr failure) {
      if (failure && !failed.exchange(true)) first_failure = std::move(failure);
      if (--left == 0) all_ended.notify();
    });
  }
  if (!tasks.empty()) co_await all_ended.wait();
  if (first_failure) std::rethrow_exception(first_failure);
}

void block_on(Task<> task) {
  // A task may call blocking code that comes here again, so each level has a loop of its own.
  thread_local std::vector<std::unique_ptr<Loop>> spare_loops;
  if (spare_loops.empty()) spare_loops.push_back(make_loop(true));
  std::unique_ptr<Loop> loop = std::move(spare_loops.back());
  spare_loops.pop_back();

  std::optional<std::exception_ptr> outcome;
  start(loop.get(), std::move(task), [&](std::exception_ptr failure) { outcome = std::move(failure); });
  while (!outcome) loop->run_one();
  spare_loops.push_back(std::move(loop));
  if (*outcome) std::rethrow_exception(*outcome);
}

}  // namespace sandmoat::host
