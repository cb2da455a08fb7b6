#pragma once

#include "core/runs/saver.hpp"
#include "core/runs/starter.hpp"
#include "core/runs/takeover.hpp"

namespace sandmoat::core {

/// Decides which jobs a run is due, and posts them. When a job ends, it looks at that run again.
class Dispatcher {
 public:
  struct Parts {
    Clock& clock;
    Executor& executor;
    const Starter& starter;
    const Takeover& takeover;
    const Stopper& stopper;
    const Saver& saver;
  };
  explicit Dispatcher(const Parts& parts) : parts_(parts) {}

  /// Ends the run if it has passed one of its limits, has its lease checked when that is due, and then dispatches it.
  void review(LockedRun& run) const;
  /// Posts the jobs that the run's ending and phase call for. Neither method blocks.
  void dispatch(LockedRun& run) const;

 private:
  using Work = std::function<void(const DrivenRun::Ptr&)>;

  void dispatch_stop(LockedRun& run, Time now) const;
  void dispatch_phase(LockedRun& run) const;
  void post(const LockedRun& run, Job job, Work work) const;
  void post_stop(const LockedRun& run, Job job, Work work) const;

  Parts parts_;
};

}  // namespace sandmoat::core
