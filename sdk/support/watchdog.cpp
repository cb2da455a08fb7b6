#include <vector>

#include <sandmoat/watchdog.hpp>

namespace sandmoat {

Timeout::Timeout(Watchdog& watchdog, Duration limit, const std::stop_token& outer)
    : watchdog_(watchdog), limit_(limit), on_outer_(outer, [this] { source_.request_stop(); }) {
  watchdog_.add(*this);
}

void Watchdog::add(Timeout& timeout) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  timeouts_.insert(&timeout);
  if (timeout.deadline_.load() >= next_check_) return;
  next_check_ = timeout.deadline_;
  rescheduled_.notify_one();
}

void Watchdog::remove(Timeout& timeout) {
  const std::scoped_lock lock(mutex_);
  timeouts_.erase(&timeout);
}

void Watchdog::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Clock::time_point now = Clock::now();
    Clock::time_point planned = now + std::chrono::hours(1);
    std::vector<std::stop_source> expired;
    for (Timeout* timeout : timeouts_) {
      if (timeout->ran_out_) continue;
      const Clock::time_point deadline = timeout->deadline_;
      if (deadline <= now) {
        timeout->ran_out_ = true;
        expired.push_back(timeout->source_);
      } else {
        // A paused timeout does not tell us when it restarts, but it cannot expire sooner than one limit from now.
        planned = std::min({planned, deadline, now + timeout->limit_});
      }
    }
    next_check_ = planned;

    lock.unlock();
    for (std::stop_source& source : expired) source.request_stop();
    lock.lock();
    rescheduled_.wait_until(lock, stop, planned, [&] { return next_check_ < planned; });
  }
}

}  // namespace sandmoat
