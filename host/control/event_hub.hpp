#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include <sandmoat/store.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host {

/// Wakes those who follow the events of a run, of a project, or of everything. It carries no events: followers read
/// the store, which has them in order. A follower with no news costs nothing.
class EventHub {
 public:
  /// Notifies `news` until the result is destroyed. With a run, the project does not matter. With neither, it follows
  /// everything.
  ScopeGuard subscribe(const std::string& project, const std::string& run, Signal& news);
  void publish(const std::string& project, const std::string& run);

  /// Publishes what has been stored since the last call, since a store need not tell of other hosts' events. One
  /// thread calls it every second. It asks the store only while there are followers.
  void poll(RunStore& store);

 private:
  using Topic = std::pair<std::string, std::string>;  // A project, or else a run, or neither.

  std::mutex mutex_;
  std::map<Topic, std::set<Signal*>> followers_;
  std::optional<std::int64_t> polled_to_;  // Only `poll` uses it.
};

}  // namespace sandmoat::host
