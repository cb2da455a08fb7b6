#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/scope_guard.hpp>

namespace sandmoat::launch {

/// One thread that waits on the descriptors of every sandbox.
class Watcher {
 public:
  /// Destroying it ends the watch. A callback that has begun may still be running.
  using Watch = ScopeGuard;

  void start();
  /// Returns when no callback is running, and none will.
  void stop() { thread_ = {}; }

  /// Calls `callback` when `fd`, which must outlive the watch, becomes readable.
  [[nodiscard]] Watch once(int fd, std::function<void()> callback);
  /// Calls `callback` with each connection. It takes one at a time from each listener, so none can crowd out another.
  [[nodiscard]] Watch accept(Fd listener, std::function<void(Fd)> callback);

 private:
  Watch add(int fd, std::uint32_t events, std::function<void()> callback);
  void run(const std::stop_token& stop);

  Fd epoll_;
  std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::function<void()>> callbacks_;
  std::jthread thread_;
};

}  // namespace sandmoat::launch
