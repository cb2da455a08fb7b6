#pragma once

#include "core/runs/stopper.hpp"

namespace sandmoat::core {

/// How long a takeover is tried again, if the sandbox is running and cannot be connected to.
inline constexpr std::chrono::seconds takeover_timeout{15};

/// Takes over one run of a dead host, in two jobs. The first does not use the store, so that a run which has passed its
/// deadline can be killed whatever the store is doing. A call that fails says nothing about the sandbox, so its job is
/// tried again.
class Takeover {
 public:
  struct Parts {
    Host& host;
    Runtime& runtime;
    Workloads& workloads;
    RunTable& table;
    const RunWriter::Parts& writing;
    const Stopper& stopper;
  };
  explicit Takeover(const Parts& parts) : parts_(parts) {}

  /// Adds the run to the table, where its takeover is due. Null if the table does not take it.
  [[nodiscard]] DrivenRun::Ptr begin(const Run& record) const;
  /// Connects to the run's sandbox, or ends a run that cannot go on.
  void attach(const DrivenRun::Ptr& driven) const;
  /// Picks up the work that the dead host left, and lets the run take more.
  void resume(const DrivenRun::Ptr& driven) const;

 private:
  [[nodiscard]] std::optional<Ending> connect(const DrivenRun::Ptr& driven, const Run& record) const;
  void abandon(LockedRun& run, const Ending& ending) const;
  void retry(LockedRun& run, Phase due) const;
  void leave_if_stopping(const LockedRun& run) const;

  Parts parts_;
};

}  // namespace sandmoat::core
