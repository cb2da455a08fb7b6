#pragma once

#include <map>
#include <mutex>

#include "core/callers.hpp"
#include "core/runs/driven_run.hpp"

namespace sandmoat::core {

/// The runs that this host drives. Its mutex may be taken while a run's is held, and never the other way round.
class RunTable {
 public:
  struct Parts {
    Store& store;
    Workloads& workloads;
    Executor& executor;
    Callers& callers;
  };
  explicit RunTable(const Parts& parts) : parts_(parts) {}

  /// False if it has a run of that id already, or is closed.
  [[nodiscard]] bool add(const DrivenRun::Ptr& run);
  /// Null if this host does not drive the run.
  DrivenRun::Ptr find(const std::string& id);
  /// For a run that this host does not drive, it reads the store and throws why.
  DrivenRun::Ptr require(const std::string& id);
  std::vector<DrivenRun::Ptr> all();
  /// Reads any run from the store. Throws `not_found`.
  Run stored(const std::string& id);

  /// Forgets a run that is deleted, or was never stored.
  void finish(LockedRun& run);
  /// Forgets a run that another host has taken over. This one must touch neither its sandbox nor its identity again.
  void give_up(LockedRun& run);
  /// Lets go of the run's sandbox in the background, and leaves it running for another host.
  void leave(const LockedRun& run) const;

  /// Takes no more runs, as the host is stopping.
  void close();
  bool is_closed();

 private:
  void erase(const std::string& id);

  Parts parts_;
  std::mutex mutex_;
  std::map<std::string, DrivenRun::Ptr> runs_;
  bool closed_ = false;
};

}  // namespace sandmoat::core
