#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include <sandmoat/types.hpp>

namespace sandmoat::opencode {

/// A stop token that fires when `outer` does, or when its time runs out.
class Watchdog : public Interface {
 public:
  Watchdog(Duration limit, const std::stop_token& outer)
      : limit_(limit),
        on_outer_(outer, [this] { source_.request_stop(); }),
        thread_([this](const std::stop_token& done) { watch(done); }) {}

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }
  [[nodiscard]] bool ran_out() const { return ran_out_; }
  void pause() { deadline_ = Clock::time_point::max(); }
  void restart() { deadline_ = Clock::now() + limit_; }

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& done) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    while (Clock::now() < deadline_.load()) {
      const auto look_at = std::min(deadline_.load(), Clock::now() + limit_);
      if (never.wait_until(lock, done, look_at, [&] { return done.stop_requested(); })) return;
    }
    ran_out_ = true;
    source_.request_stop();
  }

  Duration limit_;
  std::atomic<Clock::time_point> deadline_ = Clock::now() + limit_;
  std::atomic<bool> ran_out_ = false;
  std::stop_source source_;
  std::stop_callback<std::function<void()>> on_outer_;
  std::jthread thread_;
};

}  // namespace sandmoat::opencode
