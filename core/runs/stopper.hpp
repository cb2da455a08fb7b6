#pragma once

#include "core/runs/writer.hpp"

namespace sandmoat::core {

/// How long the files of a run that has passed its deadline stay readable.
inline constexpr std::chrono::seconds artifact_grace{60};

/// Decides that runs end, and ends them in this order: denied here and halted, then revoked in the store, and only then
/// removed. Halting and revoking are jobs of their own, so that neither waits for the other.
class Stopper {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Store& store;
    Workloads& workloads;
    Executor& executor;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Callers& callers;
    RunTable& table;
    const RunWriter::Parts& writing;
  };
  explicit Stopper(Parts parts) : parts_(std::move(parts)) {}

  /// Gives the run its ending, and denies it at the gateway. The first ending names the reason. Any ending but the
  /// deadline lets the files go at once.
  void decide(LockedRun& run, const Ending& ending) const;
  /// Ends a run that has passed its deadline, has taken too long to start, or has been idle for too long.
  void enforce_limits(LockedRun& run) const;
  /// Waits for the run's processes to be killed and its end to be stored. Returns whether the end is stored.
  bool await_end(LockedRun& run, Duration limit) const;
  [[nodiscard]] bool may_remove(const LockedRun& run) const;

  // The jobs, which `Dispatcher` posts.
  void check_lease(const DrivenRun::Ptr& driven) const;
  void halt(const DrivenRun::Ptr& driven, LogLevel failure_level) const;
  void revoke(const DrivenRun::Ptr& driven) const;
  void remove(const DrivenRun::Ptr& driven) const;

 private:
  Parts parts_;
};

}  // namespace sandmoat::core
