#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>

#include "host/control/context.hpp"
#include "host/control/launch.hpp"

namespace sandmoat::host {

/// The commands that callers start in one run. Each is recorded, and a task watches it until it exits or times out.
class Commands {
 public:
  explicit Commands(RunContext run) : run_(std::move(run)) {}

  wire::Process launch(const Launch& launch, const std::string& actor);
  /// Ends when the process has exited and that is on record, or the record has taken `record_limit`.
  Task<wire::Process> wait(ProcessId process, std::stop_token stop, Duration record_limit = forever);
  [[nodiscard]] bool timed_out(ProcessId process);
  /// Watches the commands whose end the host before this one did not see. They no longer keep the run `running`.
  void adopt(RunStore& store);
  /// From now on, a command that is out of reach is left to the next host, and is not recorded as finished.
  void leave() { left_ = true; }
  /// Takes no more, and waits for the watchers. The guest must have been released.
  void close();

 private:
  Task<> watch(ProcessId process, bool foreground, std::optional<Duration> timeout);
  Task<CommandFinished> await_end(ProcessId process, std::optional<Duration> timeout);
  Task<> finish(CommandFinished end, bool foreground);
  void unwatch(ProcessId process);

  RunContext run_;
  std::mutex mutex_;
  Condition unwatched_;
  bool closed_ = false;
  std::atomic<bool> left_ = false;
  std::set<ProcessId> watched_;
  std::set<ProcessId> timed_out_;
};

}  // namespace sandmoat::host
