#pragma once

#include <sys/types.h>

#include <vector>

#include <sandmoat/scope_guard.hpp>

#include "guest/async.hpp"

namespace sandmoat::guest {

/// Pauses all of a sandbox's processes while its files are read. A snapshot then shows the files of one moment, as a
/// crash would leave them, from which a database can recover.
///
/// It uses signals, since the guest shares its cgroup with those processes. Parents stop before their children and go
/// on after them, so that a shell never sees its job stopped.
class Freezer {
 public:
  /// They go on when the result is destroyed. Throws if they are paused already, or if one of them does not stop.
  Task<ScopeGuard> freeze();
  /// A command that starts during a pause waits for its end.
  void started(pid_t process);

 private:
  void stop(pid_t process);
  void thaw();

  bool frozen_ = false;
  std::vector<pid_t> stopped_;
};

}  // namespace sandmoat::guest
