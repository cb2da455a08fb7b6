#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include <sandmoat/pause.hpp>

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
    while (Clock::now() < deadline_.load()) {
      const auto left = std::chrono::ceil<Duration>(deadline_.load() - Clock::now());
      if (!sandmoat::pause(std::min(left, limit_), done)) return;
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
