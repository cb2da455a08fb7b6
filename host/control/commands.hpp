#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "host/control/context.hpp"
#include "host/control/launch.hpp"
#include "host/kept/output_log.hpp"

namespace sandmoat::host {

/// The commands that callers start in one run. Each is recorded, and a task watches it until it exits or times out.
class Commands {
 public:
  /// `output` is null if the run's output is not kept.
  Commands(RunContext run, RunStore& store, const core::Run& record, OutputLog* output);

  wire::Process launch(const Launch& launch, const std::string& actor);
  /// Ends when the process has exited. From then on the guest may be told to forget it.
  Task<wire::Process> await_exit(ProcessId process, std::stop_token stop);
  /// Ends when the process's exit is on record, or after `limit`.
  Task<> await_record(ProcessId process, std::stop_token stop, Duration limit = forever);
  /// Whether its exit is yet to be recorded. Without a process, whether any command's is.
  [[nodiscard]] bool is_watching(std::optional<ProcessId> process = {});

  [[nodiscard]] bool timed_out(ProcessId process);
  /// The first few hosts that the gateway refused the run while this process ran. They are known once its exit is on
  /// record.
  [[nodiscard]] std::vector<std::string> refused(ProcessId process);
  /// Watches the commands whose end the host before this one did not see. They no longer keep the run `running`.
  void adopt();
  /// From now on, a command that is out of reach is left to the next host, and is not recorded as finished.
  void leave() { left_ = true; }
  /// Takes no more, and waits for the watchers. The guest must have been released.
  void close();

 private:
  /// What a watcher has learnt. Callers who wait for the same process take it from here, and need not ask the guest.
  struct Sighting {
    bool over = false;
    bool terminal = false;
    std::optional<wire::Process> last_report;  ///< Empty if the watcher lost the guest.
  };

  Task<> watch(ProcessId process, bool foreground, std::optional<Duration> timeout, EventQuery refusals);
  void note_refusals(ProcessId process, EventQuery refusals);
  Task<CommandFinished> await_end(ProcessId process, std::optional<Duration> timeout);
  Task<std::optional<wire::Process>> await_guest(ProcessId process, Duration limit);
  Task<> finish(CommandFinished end, bool foreground);
  void share_exit(ProcessId process, std::optional<wire::Process> last_report);
  void unwatch(ProcessId process);

  RunContext run_;
  RunStore& store_;
  OutputLog* output_;
  wire::Watch watch_request_;
  std::atomic<std::int64_t> refusals_read_to_ = 0;  // A command that starts from now on need read no earlier event.
  std::mutex mutex_;
  Condition changed_;
  bool closed_ = false;
  std::atomic<bool> left_ = false;
  std::map<ProcessId, std::shared_ptr<Sighting>> watched_;
  std::set<ProcessId> timed_out_;
  std::map<ProcessId, std::vector<std::string>> refused_;
};

}  // namespace sandmoat::host
