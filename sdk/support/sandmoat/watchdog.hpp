#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

#include <sandmoat/types.hpp>

namespace sandmoat {

class Timeout;

/// The one thread that fires the timeouts of a plugin. It starts with the first timeout.
class Watchdog : public Interface {
 private:
  friend class Timeout;
  using Clock = std::chrono::steady_clock;

  void add(Timeout& timeout);
  void remove(Timeout& timeout);
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any rescheduled_;
  std::set<Timeout*> timeouts_;
  Clock::time_point next_check_;
  std::jthread thread_;
};

/// A stop token that fires when `outer` does, or when its time runs out.
class Timeout : public Interface {
 public:
  Timeout(Watchdog& watchdog, Duration limit, const std::stop_token& outer);
  ~Timeout() override { watchdog_.remove(*this); }

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }
  [[nodiscard]] bool ran_out() const { return ran_out_; }
  void pause() { deadline_ = Clock::time_point::max(); }
  void restart() { deadline_ = Clock::now() + limit_; }

 private:
  friend class Watchdog;
  using Clock = Watchdog::Clock;

  Watchdog& watchdog_;
  Duration limit_;
  std::atomic<Clock::time_point> deadline_ = Clock::now() + limit_;
  std::atomic<bool> ran_out_ = false;
  std::stop_source source_;
  std::stop_callback<std::function<void()>> on_outer_;
};

}  // namespace sandmoat
