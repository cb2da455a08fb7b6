#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <sandmoat/store.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host {

/// Says whether the store can keep a record now. Anyone may ask, and each check is a write. So callers share the
/// checks, which one thread makes at a bounded rate, and a check that hangs keeps no caller waiting for long.
class Readiness {
 public:
  Readiness(Store& store, Host& host) : store_(store), host_(host) {}

  /// The outcome of a check that begins after this call, or false if the store takes too long.
  Task<bool> is_ready() {
    const Wanted wanted = ask_for_check();
    const std::function<bool()> has_finished = [this, check = wanted.check] {
      const std::scoped_lock lock(mutex_);
      return finished_ >= check;
    };
    const bool in_time = co_await checked_.wait_until(has_finished, wanted.time_left);
    const std::scoped_lock lock(mutex_);
    if (!in_time) set_failure("the store has taken no write for 2 seconds");
    co_return failure_.empty();
  }

 private:
  using Steady = std::chrono::steady_clock;
  static constexpr std::chrono::seconds timeout{2};
  static constexpr std::chrono::milliseconds least_interval{100};

  struct Wanted {
    std::uint64_t check;
    Duration time_left;
  };
  Wanted ask_for_check() {
    const std::scoped_lock lock(mutex_);
    if (!checker_.joinable()) checker_ = std::jthread([this](const std::stop_token& stop) { check_when_asked(stop); });
    wanted_ = begun_ + 1;
    asked_.notify_all();
    // A check that is under way may have used up the time already.
    const auto used = begun_ > finished_ ? Steady::now() - began_at_ : Steady::duration();
    return {wanted_, timeout - std::chrono::floor<Duration>(used)};
  }

  void check_when_asked(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (asked_.wait(lock, stop, [this] { return wanted_ > begun_; }) && !stop.stop_requested()) {
      ++begun_;
      began_at_ = Steady::now();
      lock.unlock();
      const std::string failure = check();
      lock.lock();
      ++finished_;
      set_failure(failure);
      checked_.notify_all();
      asked_.wait_for(lock, stop, least_interval, [] { return false; });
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
  std::condition_variable_any asked_;
  Condition checked_;
  // Checks are numbered from 1.
  std::uint64_t wanted_ = 0;
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
  Steady::time_point began_at_;
  std::string failure_;
  std::jthread checker_;
};

}  // namespace sandmoat::host
