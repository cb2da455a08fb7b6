#pragma once

#include "host/async/body.hpp"
#include "host/async/memory_budget.hpp"
#include "host/control/launch.hpp"
#include "host/control/sandbox_handle.hpp"
#include "host/input/both_ends.hpp"

/// The commands in a sandbox. Each is recorded before it starts.
namespace sandmoat::host {

/// What may make a command's results less than whole.
struct Shortcomings {
  std::vector<std::string> limits_reached;
  std::vector<std::string> left_running;  ///< The names of the first few processes that it left behind.
  bool unfinished = false;                ///< One of them was still at work on what the command had written to it.
  std::vector<std::string> refused;       ///< The first few hosts that the gateway refused the run meanwhile.
};

struct ProcessReport {
  ProcessStatus status;
  bool timed_out = false;
  Shortcomings shortcomings;
};

struct ExecResult {
  static constexpr std::size_t max_output = 8 * MiB;  ///< Of each stream.

  ProcessReport process;
  BothEnds out;
  BothEnds err;
  std::unique_ptr<MemoryBudget::Claim> memory;
};

/// Runs a command in the foreground to its end, even if the caller hangs up. Throws `FailedMidway` once it has started.
Task<ExecResult> exec(WorkingSandbox sandbox, Launch launch, std::string input);

ProcessReport start_process(const WorkingSandbox& sandbox, const Launch& launch);
std::vector<ProcessReport> list_processes(const ReadableSandbox& sandbox);
ProcessReport inspect_process(const ReadableSandbox& sandbox, ProcessId process);
/// Ends when the process has exited, and that is on record.
Task<ProcessReport> await_process(ReadableSandbox sandbox, ProcessId process, std::stop_token stop);

struct OutputRequest {
  ProcessId process = 0;
  Channel channel = Channel::out;
  std::uint64_t offset = 0;
  bool follow = false;      ///< Go on until the process has exited.
  std::uint64_t limit = 0;  ///< The most bytes to give, or 0 for all.
};
std::unique_ptr<Body> read_output(const ReadableSandbox& sandbox, const OutputRequest& request,
                                  const std::stop_token& stop);
void close_output(const WorkingSandbox& sandbox, ProcessId process, Channel channel);

/// With an `offset`, what the process has had already is skipped. Throws `FailedMidway` once it has taken bytes.
Task<> write_input(WorkingSandbox sandbox, ProcessId process, std::optional<std::uint64_t> offset, Body* bytes,
                   std::stop_token stop);
void close_input(const WorkingSandbox& sandbox, ProcessId process);
void resize_terminal(const WorkingSandbox& sandbox, ProcessId process, std::uint16_t rows, std::uint16_t columns);

// These three act first, and wait only briefly for their records.
void signal_process(const WorkingSandbox& sandbox, ProcessId process, int number);
/// Kills it, and frees its output.
Task<> delete_process(WorkingSandbox sandbox, ProcessId process, std::stop_token stop);
void kill_processes(const ReadableSandbox& sandbox);

}  // namespace sandmoat::host
