#pragma once

#include <map>
#include <mutex>

#include <sandmoat/scope_guard.hpp>

#include "core/drain.hpp"
#include "core/runs/dispatcher.hpp"

namespace sandmoat::core {

/// Drains this host. No method blocks, so a host can be drained while its store is failing.
class Drainer {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Journal& journal;
    Pool& pool;
    RunTable& table;
    const Stopper& stopper;
    const Dispatcher& dispatcher;
  };
  explicit Drainer(Parts parts) : parts_(std::move(parts)) {}

  /// Starts to drain, and empties the pool. If the host is draining already, this replaces its timeout.
  void start(Duration timeout, const std::string& actor);
  /// Takes new runs again. Does nothing unless the host is draining.
  void cancel(const std::string& actor);
  [[nodiscard]] bool is_draining();
  [[nodiscard]] DrainStatus status();

  /// Throws `RefusedWhileDraining`, or else lets one run be made. A drain waits for that while the result is held.
  [[nodiscard]] ScopeGuard admit();
  /// Ends the runs if the timeout has passed.
  void tick();

 private:
  Parts parts_;
  std::mutex mutex_;  // Taken before the mutex of the table, the pool or a run.
  std::optional<Time> ends_at_;
  std::int64_t being_made_ = 0;
  std::map<std::string, DrivenRun::Ptr> seen_;  // The runs of this drain, with those that have left the table.
};

}  // namespace sandmoat::core
