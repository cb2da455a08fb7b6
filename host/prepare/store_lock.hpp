#pragma once

#include <functional>
#include <stop_token>

#include <sandmoat/plugin.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/store.hpp>

namespace sandmoat::host {

/// Locks that all hosts on a store share, so that only one of them does a piece of work. A lock ends with its host.
struct StoreLocks {
  std::string host_id;
  Host& host;
  Store& store;

  /// Blocks until this caller has the lock, and calls `on_waiting` once if another has it first. After `limit` others
  /// take it anyway, since its holder may be suspended.
  [[nodiscard]] ScopeGuard take(const std::string& name, Duration limit, const std::function<void()>& on_waiting,
                                const std::stop_token& stop) const;
};

}  // namespace sandmoat::host
