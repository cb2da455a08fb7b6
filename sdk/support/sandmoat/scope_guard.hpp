#pragma once

#include <functional>
#include <utility>

namespace sandmoat {

/// Calls a function when it is destroyed or assigned to. The function must not throw.
class [[nodiscard]] ScopeGuard {
 public:
  ScopeGuard() = default;
  explicit ScopeGuard(std::function<void()> on_exit) : on_exit_(std::move(on_exit)) {}
  ScopeGuard(ScopeGuard&& other) noexcept : on_exit_(std::exchange(other.on_exit_, nullptr)) {}
  ScopeGuard& operator=(ScopeGuard&& other) noexcept {
    ScopeGuard replaced(std::move(other));
    on_exit_.swap(replaced.on_exit_);
    return *this;
  }
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;
  ~ScopeGuard() {
    if (on_exit_) on_exit_();
  }

  /// Calls the function now.
  void reset() { *this = ScopeGuard(); }

 private:
  std::function<void()> on_exit_;
};

}  // namespace sandmoat
