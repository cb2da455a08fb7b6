#pragma once

#include <cstdint>
#include <functional>

#include <sandmoat/scope_guard.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::host {

/// A timeout that never passes.
inline constexpr Duration forever = Duration::max();

enum class Direction : std::uint8_t { read, write };

/// Where a `Task` runs, and what watches for it while it waits. Any thread may call it.
class Scheduler : public Interface {
 public:
  /// Runs `step` later, never inside this call. It must not throw.
  virtual void post(std::function<void()> step) = 0;
  /// Whether one task has the thread to itself, as under `block_on`.
  [[nodiscard]] virtual bool is_dedicated() const { return false; }

  // These two call `notify` at most once, on the thread of an event loop, and never after their result is destroyed.
  // It may only wake a task. `fd` must stay open until then, and is made non-blocking.
  virtual ScopeGuard when_ready(int fd, Direction wanted, std::function<void()> notify) = 0;
  virtual ScopeGuard after(Duration delay, std::function<void()> notify) = 0;
};

}  // namespace sandmoat::host
