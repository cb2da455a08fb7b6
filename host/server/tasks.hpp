#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "core/ports.hpp"

namespace sandmoat::host {

/// Gives each task a thread. Tasks block for as long as a process runs, so a fixed pool could be used up.
class Tasks : public core::Executor {
 public:
  /// `on_error` is told of what a task throws.
  explicit Tasks(std::function<void(const std::string&)> on_error) : on_error_(std::move(on_error)) {}
  ~Tasks() override { drain(); }

  void post(std::function<void()> task) override;
  bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable_any& changed, Duration limit,
            const std::function<bool()>& done, const std::stop_token& stop) override {
    return changed.wait_for(lock, stop, limit, done);
  }
  /// Runs `task` now and then, until the returned thread is destroyed.
  [[nodiscard]] std::jthread every(Duration interval, std::function<void()> task);
  /// Returns when no task is left, including those that tasks posted.
  void drain();

 private:
  void guarded(const std::function<void()>& task);

  std::function<void(const std::string&)> on_error_;
  std::mutex mutex_;
  std::condition_variable finished_one_;
  std::list<std::jthread> running_;
  std::list<std::jthread> finished_;
};

}  // namespace sandmoat::host
