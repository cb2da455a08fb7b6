#include "host/async/workers.hpp"

#include <algorithm>
#include <future>

#include "host/async/body.hpp"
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
  upkeep_ = repeat_on(borrowed<Scheduler>(loop_.loop()), std::chrono::seconds(1), [this] {
    for (WorkerPool& pool : pools_) pool.retry();
    const std::scoped_lock lock(mutex_);
    std::erase_if(throttles_, [](const auto& entry) { return entry.second.expired(); });
  });
}

Lane Workers::throttled_lane(Pool pool, const std::string& project, const std::string& group) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<Throttle>& known = throttles_[{pool, project, group}];
  std::shared_ptr<Throttle> throttle = known.lock();
  if (!throttle) known = throttle = std::make_shared<Throttle>(pool_of(pool), project);
  return {pool_of(pool), loop_.loop(), project, std::move(throttle)};
}

Lane Workers::lane(Pool pool, std::string project) { return {pool_of(pool), loop_.loop(), std::move(project)}; }

void Workers::post(Pool pool, const std::string& project, std::function<void()> job) {
  begin_background();
  pool_of(pool).post(project, [this, job = std::move(job)]() mutable {
    const std::exception_ptr failure = failure_of(job);
    job = nullptr;
    end_background(failure);
  });
}

void Workers::spawn(Pool pool, const std::string& project, Task<> task) {
  const auto own = std::make_shared<Lane>(pool_of(pool), loop_.loop(), project);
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
  return repeat_on(std::make_shared<Lane>(pool_of(Pool::timers), loop_.loop(), ""), interval, std::move(job));
}

ScopeGuard Workers::repeat_on(const std::shared_ptr<Scheduler>& scheduler, Duration interval,
                              std::function<void()> job) {
  // The timer waits on the loop and only its calls go to the pool, so a command that ends early starts no thread.
  struct Timer {
    std::stop_source stop;
    std::promise<void> ended;
  };
  const auto timer = std::make_shared<Timer>();
  const auto call = [this, job = std::move(job)] {
    if (const std::exception_ptr failure = failure_of(job)) on_error_(failure);
  };
  start(&loop_.loop(), repeat(interval, scheduler.get(), call, timer->stop.get_token()),
        [timer, scheduler](const std::exception_ptr& /*failure*/) { timer->ended.set_value(); });
  return ScopeGuard([timer] {
    timer->stop.request_stop();
    timer->ended.get_future().wait();
  });
}

}  // namespace sandmoat::host
