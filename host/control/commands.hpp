#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "host/control/context.hpp"

namespace sandmoat::host {

struct Launch {
  Command command;
  bool foreground = false;  ///< The run is `running` for as long as it does.
  std::optional<Duration> timeout;
  std::string actor;
};

inline std::string process_name(ProcessId id) { return "p" + std::to_string(id); }

/// The commands that callers start in one run. Each is recorded, and watched until it exits or times out.
class Commands {
 public:
  explicit Commands(RunContext run) : run_(std::move(run)) {}

  wire::Process launch(const Launch& launch);
  /// Returns when the process has exited and that is on record, or the record has taken `record_limit`.
  wire::Process wait(ProcessId process, const std::stop_token& stop, Duration record_limit = core::longest_life);
  [[nodiscard]] bool timed_out(ProcessId process);
  /// Watches the commands whose end the host before this one did not see. They no longer keep the run `running`.
  void adopt(RunStore& store);
  /// From now on, a command that is out of reach is left to the next host, and is not recorded as finished.
  void leave() { left_ = true; }
  /// Takes no more, and waits for the watchers. The guest must have been released.
  void close();

 private:
  void watch(ProcessId process, const Launch& launch);
  void finish(ProcessId process, const Launch& launch, const core::Note& note);
  void unwatch(ProcessId process);

  RunContext run_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool closed_ = false;
  std::atomic<bool> left_ = false;
  std::set<ProcessId> watched_;
  std::set<ProcessId> timed_out_;
};

}  // namespace sandmoat::host
