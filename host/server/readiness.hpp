#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <sandmoat/store.hpp>

namespace sandmoat::host {

/// Says whether the store can keep a record now. Anyone may ask, and each check is a write. So callers share the
/// checks, which one thread makes at a bounded rate, and a check that hangs keeps no caller waiting for long.
class Readiness {
 public:
  Readiness(Store& store, Host& host) : store_(store), host_(host) {}

  /// The outcome of a check that begins after this call, or false if the store takes too long.
  bool is_ready() {
    std::unique_lock lock(mutex_);
    if (!checker_.joinable()) checker_ = std::jthread([this](const std::stop_token& stop) { check_when_asked(stop); });
    const std::uint64_t awaited = wanted_ = begun_ + 1;
    changed_.notify_all();
    // A check that is under way may have used up the time already.
    const auto give_up_at = (begun_ > finished_ ? began_at_ : Steady::now()) + timeout;
    if (!changed_.wait_until(lock, give_up_at, [&] { return finished_ >= awaited; })) {
      set_failure("the store has taken no write for 2 seconds");
    }
    return failure_.empty();
  }

 private:
  using Steady = std::chrono::steady_clock;
  static constexpr std::chrono::seconds timeout{2};
  static constexpr std::chrono::milliseconds least_interval{100};

  void check_when_asked(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return wanted_ > begun_; }) && !stop.stop_requested()) {
      ++begun_;
      began_at_ = Steady::now();
      lock.unlock();
      const std::string failure = check();
      lock.lock();
      ++finished_;
      set_failure(failure);
      changed_.notify_all();
      changed_.wait_for(lock, stop, least_interval, [] { return false; });
    }
  }

  std::string check() {
    try {
      store_.check();
      return "";
    } catch (const std::exception& error) {
      return std::string("a check of the store failed: ") + error.what();
    } catch (...) {
      return "a check of the store failed";
    }
  }

  // Only a change is logged, so that strangers cannot fill the log either.
  void set_failure(const std::string& failure) {
    if (failure == failure_) return;
    failure_ = failure;
    if (failure.empty()) {
      host_.log(LogLevel::info, "ready again");
    } else {
      host_.log(LogLevel::warning, "not ready: " + failure);
    }
  }

  Store& store_;
  Host& host_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  // Checks are numbered from 1.
  std::uint64_t wanted_ = 0;
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
  Steady::time_point began_at_;
  std::string failure_;
  std::jthread checker_;
};

}  // namespace sandmoat::host
