#include "host/async/workers.hpp"

#include <algorithm>
#include <future>

#include "host/async/wait.hpp"

namespace sandmoat::host {
namespace {

std::exception_ptr failure_of(const std::function<void()>& job) {
  try {
    job();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

Task<> repeat(Duration interval, Scheduler* lane, std::function<void()> job, std::stop_token stop) {
  while (true) {
    const bool due = co_await sleep_for(interval, stop);
    if (!due) co_return;
    co_await run_on(lane, as_task(job));
  }
}

}  // namespace

std::int64_t max_threads(Pool pool) {
  switch (pool) {
    case Pool::followers:
      // One event can wake thousands of followers, and their project must not take every core for that.
      return std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
    case Pool::timers:
      return 16;
    case Pool::reads:
    case Pool::writes:
    case Pool::commands:
    case Pool::records:
      return 32;
    case Pool::urgent:
    case Pool::halts:
    case Pool::removals:
      return 64;
    case Pool::transfers:
    case Pool::starts:
      return 256;
    case Pool::turns:
      return 4096;
  }
  return 0;
}

Workers::Workers(std::function<void(const std::exception_ptr&)> on_error) : on_error_(std::move(on_error)) {
  for (int pool = 0; pool <= static_cast<int>(Pool::timers); ++pool) {
    pools_.emplace_back(max_threads(static_cast<Pool>(pool)));
  }
}

Lane Workers::lane(Pool pool, std::string project) {
  return {pools_.at(static_cast<std::size_t>(pool)), loop_.loop(), std::move(project)};
}

void Workers::post(Pool pool, const std::string& project, std::function<void()> job) {
  begin_background();
  try {
    lane(pool, project).post([this, job = std::move(job)]() mutable {
      const std::exception_ptr failure = failure_of(job);
      job = nullptr;
      end_background(failure);
    });
  } catch (...) {
    end_background(nullptr);
    throw;
  }
}

void Workers::spawn(Pool pool, const std::string& project, Task<> task) {
  const auto own = std::make_shared<Lane>(pools_.at(static_cast<std::size_t>(pool)), loop_.loop(), project);
  begin_background();
  start(own.get(), std::move(task), [this, own](const std::exception_ptr& failure) { end_background(failure); });
}

void Workers::begin_background() {
  const std::scoped_lock lock(mutex_);
  ++in_background_;
}

void Workers::end_background(const std::exception_ptr& failure) {
  if (failure) on_error_(failure);
  const std::scoped_lock lock(mutex_);
  if (--in_background_ == 0) drained_.notify_all();
}

void Workers::drain() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return in_background_ == 0; });
}

ScopeGuard Workers::every(Duration interval, std::function<void()> job) {
  // The timer waits on the loop and only its calls go to the pool, so a command that ends early starts no thread.
  struct Timer {
    std::stop_source stop;
    std::promise<void> ended;
  };
  const auto timer = std::make_shared<Timer>();
  const auto own = std::make_shared<Lane>(pools_.at(static_cast<std::size_t>(Pool::timers)), loop_.loop(), "");
  const auto call = [this, job = std::move(job)] {
    if (const std::exception_ptr failure = failure_of(job)) on_error_(failure);
  };
  start(&loop_.loop(), repeat(interval, own.get(), call, timer->stop.get_token()),
        [timer, own](const std::exception_ptr& /*failure*/) { timer->ended.set_value(); });
  return ScopeGuard([timer] {
    timer->stop.request_stop();
    timer->ended.get_future().wait();
  });
}

}  // namespace sandmoat::host
