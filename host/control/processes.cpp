#include "host/control/processes.hpp"

#include <csignal>

#include "host/control/parts.hpp"

namespace sandmoat::host {
namespace {

ProcessReport report_of(const ReadableSandbox& sandbox, wire::Process told) {
  Shortcomings shortcomings{
      {}, std::move(told.left_running), told.unfinished, sandbox->commands().refused(told.status.id)};
  if (told.saw_memory_kill) {
    const Usage usage = sandbox->parts.usage(sandbox->run.sandbox).value_or(Usage());
    for (const std::string& limit : usage.limits_reached) {
      if (limit == "memory" || limit == "machine_memory") shortcomings.limits_reached.push_back(limit);
    }
  }
  if (told.filled_disk) shortcomings.limits_reached.emplace_back("disk");
  const bool timed_out = sandbox->commands().timed_out(told.status.id);
  return {std::move(told.status), timed_out, std::move(shortcomings)};
}

// Keeps the run from being idle for as long as its output is being read.
class ProcessOutput : public Body {
 public:
  ProcessOutput(ReadableSandbox sandbox, std::unique_ptr<Body> output)
      : sandbox_(std::move(sandbox)), output_(std::move(output)) {}
  Task<std::string> next() override { return output_->next(); }

 private:
  ReadableSandbox sandbox_;
  std::unique_ptr<Body> output_;
};

// The three streams of an `exec`, which are served side by side.
class ExecStreams {
 public:
  ExecStreams(GuestClient& guest, ProcessId process, MemoryBudget::Claim& memory)
      : guest_(guest), process_(process), memory_(memory) {}

  Task<> feed(std::string input) {
    if (!input.empty()) co_await guest_.write_input_at(process_, wire::Input::at_the_end, input, {});
    guest_.close_input(process_);
  }

  // While it waits for memory it does not read, and the command then waits too.
  Task<> capture(Channel channel, BothEnds* result) {
    const std::unique_ptr<Body> output = guest_.follow_output(process_, channel);
    BothEndsBuffer buffer(ExecResult::max_output);
    for (std::size_t most = 0;;) {
      const std::string piece = co_await output->next();
      if (piece.empty()) break;
      buffer.add(piece);
      if (buffer.size() <= most) continue;
      const std::size_t total = kept_ += buffer.size() - std::exchange(most, buffer.size());
      co_await memory_.grow_to(total, guest_.released());
    }
    *result = std::move(buffer).finish();
  }

 private:
  GuestClient& guest_;
  ProcessId process_;
  MemoryBudget::Claim& memory_;
  std::atomic<std::size_t> kept_ = 0;
};

bool is_past_deadline(const ReadableSandbox& sandbox) {
  const auto run = sandbox->parts.runs.find_driven(sandbox->run.id);  // Its deadline may have been changed meanwhile.
  return sandbox->parts.host.now() >= (run ? *run : sandbox->run).expires_at;
}

}  // namespace

Task<ExecResult> exec(WorkingSandbox sandbox, Launch launch, std::string input) {
  launch.foreground = true;
  sandbox->parts.policies.check_command(sandbox->actor, sandbox->run, launch.command);
  const ProcessId process = sandbox->commands().launch(launch, sandbox->actor).status.id;
  ExecResult result;
  result.memory = std::make_unique<MemoryBudget::Claim>(sandbox->parts.answers, sandbox->run.project);
  try {
    ExecStreams streams(sandbox->guest(), process, *result.memory);
    std::vector<Task<>> tasks;
    tasks.push_back(streams.capture(Channel::out, &result.out));
    tasks.push_back(streams.capture(Channel::err, &result.err));
    tasks.push_back(streams.feed(std::move(input)));
    co_await when_all(std::move(tasks));
    wire::Process told = co_await sandbox->commands().await_exit(process, {});
    sandbox->guest().forget(process);
    co_await sandbox->commands().await_record(process, {});
    result.process = report_of(sandbox, std::move(told));
  } catch (const Error& error) {
    throw FailedMidway(sandbox->guest().released().stop_requested() ? Error(code::run_ended, "the run has ended")
                                                                    : error);
  }
  if (result.process.status.signal == SIGKILL && is_past_deadline(sandbox)) result.process.timed_out = true;
  co_return result;
}

ProcessReport start_process(const WorkingSandbox& sandbox, const Launch& launch) {
  sandbox->parts.policies.check_command(sandbox->actor, sandbox->run, launch.command);
  return report_of(sandbox, sandbox->commands().launch(launch, sandbox->actor));
}

std::vector<ProcessReport> list_processes(const ReadableSandbox& sandbox) {
  std::vector<ProcessReport> reports;
  for (wire::Process& told : sandbox->guest().reports()) reports.push_back(report_of(sandbox, std::move(told)));
  return reports;
}

ProcessReport inspect_process(const ReadableSandbox& sandbox, ProcessId process) {
  return report_of(sandbox, sandbox->guest().report(process));
}

Task<ProcessReport> await_process(ReadableSandbox sandbox, ProcessId process, std::stop_token stop) {
  wire::Process told = co_await sandbox->commands().await_exit(process, stop);
  co_await sandbox->commands().await_record(process, stop);
  co_return report_of(sandbox, std::move(told));
}

std::unique_ptr<Body> read_output(const ReadableSandbox& sandbox, const OutputRequest& request,
                                  const std::stop_token& stop) {
  sandbox
      ->require_to_work();  // What is read here may be dropped before its owner has it. A viewer has the kept output.
  const wire::Read read{request.process, request.channel, request.offset, request.follow, request.limit};
  return std::make_unique<ProcessOutput>(sandbox, sandbox->guest().open_output(read, stop));
}

void close_output(const WorkingSandbox& sandbox, ProcessId process, Channel channel) {
  sandbox->guest().close_output(process, channel);
}

Task<> write_input(WorkingSandbox sandbox, ProcessId process, std::optional<std::uint64_t> offset, Body* bytes,
                   std::stop_token stop) {
  bool begun = false;
  try {
    while (bytes != nullptr) {
      const std::string piece = co_await bytes->next();
      if (piece.empty()) break;
      begun = true;
      const std::uint64_t place = offset.value_or(wire::Input::at_the_end);
      const bool taken = co_await sandbox->guest().write_input_at(process, place, piece, stop);
      if (!taken) throw Error(code::conflict, "the process's input is closed");
      if (offset) *offset += piece.size();
    }
  } catch (const Error& error) {
    if (begun) throw FailedMidway(error);
    throw;
  }
}

void close_input(const WorkingSandbox& sandbox, ProcessId process) { sandbox->guest().close_input(process); }

void resize_terminal(const WorkingSandbox& sandbox, ProcessId process, std::uint16_t rows, std::uint16_t columns) {
  sandbox->guest().resize(process, rows, columns);
}

void signal_process(const WorkingSandbox& sandbox, ProcessId process, int number) {
  sandbox->guest().signal(process, number);
  sandbox->record_after(CommandSignalled{process, number});
}

Task<> delete_process(WorkingSandbox sandbox, ProcessId process, std::stop_token stop) {
  sandbox->guest().signal(process, SIGKILL);
  co_await sandbox->commands().await_exit(process, stop);
  co_await sandbox->commands().await_record(process, stop, core::record_wait);
  sandbox->guest().forget(process);
}

void kill_processes(const ReadableSandbox& sandbox) {
  sandbox->require_to_work();
  sandbox->guest().halt(false);
  sandbox->record_after(CommandSignalled{std::nullopt, SIGKILL});
}

}  // namespace sandmoat::host
