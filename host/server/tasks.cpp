#include "host/server/tasks.hpp"

#include <sandmoat/pause.hpp>

namespace sandmoat::host {

void Tasks::post(std::function<void()> task) {
  std::list<std::jthread> joinable;  // Joined after the lock is released.
  const std::scoped_lock lock(mutex_);
  joinable.swap(finished_);
  std::list<std::jthread> added(1);
  added.front() = std::jthread([this, self = added.begin(), task = std::move(task)]() mutable {
    guarded(task);
    task = nullptr;
    const std::scoped_lock done(mutex_);
    finished_.splice(finished_.end(), running_, self);
    finished_one_.notify_all();
  });
  running_.splice(running_.end(), added);
}

std::jthread Tasks::every(Duration interval, std::function<void()> task) {
  return std::jthread([this, interval, task = std::move(task)](const std::stop_token& stop) {
    while (pause(interval, stop)) guarded(task);
  });
}

void Tasks::drain() {
  std::unique_lock lock(mutex_);
  finished_one_.wait(lock, [this] { return running_.empty(); });
  finished_.clear();
}

void Tasks::guarded(const std::function<void()>& task) {
  try {
    task();
  } catch (const std::exception& error) {
    on_error_(error.what());
  } catch (...) {
    on_error_(core::unknown_exception().what());
  }
}

}  // namespace sandmoat::host
