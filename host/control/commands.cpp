#include "host/control/commands.hpp"

#include <csignal>
#include <map>

#include <sandmoat/time.hpp>

#include "core/events.hpp"

namespace sandmoat::host {
namespace {

// An adopted command gets at least this long, which is enough to hear that it had exited in time.
constexpr std::chrono::seconds least_timeout{1};
// The guest keeps each timeout too, in case this host is suspended. It acts this much later.
constexpr std::chrono::milliseconds guest_timeout_delay{250};

constexpr std::size_t max_refused_hosts = 20;

EventQuery refusals_since(const std::string& run, Time since, std::int64_t after) {
  return {.run = run, .types = {std::string(core::EgressDenied::type)}, .since = since, .after = after};
}

CommandStarted start_of(ProcessId process, const Launch& launch) {
  CommandStarted started{.process = process,
                         .argv = wire::abridged(launch.command.argv),
                         .terminal = launch.command.rows > 0,
                         .foreground = launch.foreground,
                         .timeout = launch.timeout};
  for (const auto& [name, value] : launch.command.env) started.env.push_back(name);
  return started;
}

}  // namespace

Commands::Commands(RunContext run, RunStore& store, const core::Run& record, OutputLog* output)
    : run_(std::move(run)),
      store_(store),
      output_(output),
      watch_request_{.keep = static_cast<std::uint64_t>(record.keep_output), .masked = record.env} {
  watch_request_.masked.emplace_back("SANDMOAT_RUN_KEY");
}

wire::Process Commands::launch(const Launch& launch, const std::string& actor) {
  const ProcessId process = run_.guest.next_id();
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) throw Error(code::run_ended, "the run has ended");
    // The guest has the same limit, but the host cannot trust it to keep it.
    if (watched_.size() >= wire::max_processes) throw Error(code::limit_reached, "the run has 256 commands running");
    watched_.emplace(process, std::make_shared<Sighting>(Sighting{.terminal = launch.command.rows > 0}));
  }
  try {
    core::Note started = note_of(start_of(process, launch), actor);
    if (launch.foreground) {
      run_.runs.begin_work(run_.id, std::move(started));
    } else {
      run_.record(std::move(started));
    }
  } catch (...) {
    unwatch(process);
    throw;
  }
  EventQuery refusals = refusals_since(run_.id, system_now(), refusals_read_to_);
  wire::Process report;
  try {
    const Duration guest_timeout = launch.timeout ? *launch.timeout + guest_timeout_delay : Duration();
    report = run_.guest.start(process, launch.command, guest_timeout);
  } catch (const std::exception& error) {
    block_on(finish({.process = process, .error = error.what()}, launch.foreground));
    throw;
  }
  run_.workers.spawn(Pool::commands, run_.project,
                     watch(process, launch.foreground, launch.timeout, std::move(refusals)));
  return report;
}

void Commands::adopt() {
  std::map<ProcessId, std::optional<Duration>> timeouts;  // Of the commands that have no end.
  std::set<ProcessId> terminals;
  for_each_event(store_, {.run = run_.id, .types = {CommandStarted::type, CommandFinished::type}, .limit = 1000},
                 [&](const Event& event) {
                   if (const auto finished = data_if<CommandFinished>(event)) timeouts.erase(finished->process);
                   const auto started = data_if<CommandStarted>(event);
                   if (!started) return;
                   run_.guest.number_after(started->process);
                   if (started->terminal) terminals.insert(started->process);
                   std::optional<Duration>& left = timeouts[started->process];
                   if (started->timeout) {
                     left = std::max<Duration>(event.time + *started->timeout - system_now(), least_timeout);
                   }
                 });
  for (const auto& [process, timeout] : timeouts) {
    const auto sighting = std::make_shared<Sighting>(Sighting{.terminal = terminals.contains(process)});
    if (const std::scoped_lock lock(mutex_); !watched_.emplace(process, sighting).second) continue;
    run_.workers.spawn(Pool::commands, run_.project,
                       watch(process, false, timeout, refusals_since(run_.id, system_now(), 0)));
  }
}

Task<> Commands::watch(ProcessId process, bool foreground, std::optional<Duration> timeout, EventQuery refusals) {
  CommandFinished end;
  try {
    end = co_await await_end(process, timeout);
    if (run_.runs.goes_on(run_.id)) note_refusals(process, std::move(refusals));
  } catch (const std::exception& error) {
    share_exit(process, std::nullopt);
    if (left_) co_return unwatch(process);
    end.process = process;
    end.error = error.what();
  }
  co_await finish(std::move(end), foreground);
}

void Commands::note_refusals(ProcessId process, EventQuery refusals) {
  std::vector<std::string> hosts;
  // The command has run, so a store that fails now must not cost the caller its result.
  core::error_from([&] {
    refusals_read_to_ = for_each_event(store_, std::move(refusals), [&](const Event& event) {
      const std::string host = hosts.size() < max_refused_hosts ? core::destination_of(event).text() : "";
      if (!host.empty() && std::ranges::count(hosts, host) == 0) hosts.push_back(host);
    });
  });
  if (hosts.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (refused_.size() == wire::max_processes) refused_.erase(refused_.begin());
  refused_[process] = std::move(hosts);
}

std::vector<std::string> Commands::refused(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  return refused_.contains(process) ? refused_.at(process) : std::vector<std::string>();
}

// What a person types into a terminal is echoed there, so its output is never kept.
Task<std::optional<wire::Process>> Commands::await_guest(ProcessId process, Duration limit) {
  if (const std::scoped_lock lock(mutex_); output_ == nullptr || watched_.at(process)->terminal) {
    return run_.guest.await_exit(process, limit, {});
  }
  wire::Watch request = watch_request_;
  request.id = process;
  return run_.guest.watch(std::move(request), limit, [this, process](const wire::Tail& tail) {
    output_->add(process, tail.channel, tail.offset, tail.bytes);
  });
}

Task<CommandFinished> Commands::await_end(ProcessId process, std::optional<Duration> timeout) {
  std::optional<wire::Process> report = co_await await_guest(process, timeout.value_or(forever));
  CommandFinished end;
  end.process = process;
  end.timed_out = !report || (timeout && report->timed_out);
  if (end.timed_out) {
    const std::scoped_lock lock(mutex_);
    if (timed_out_.size() == wire::max_processes) timed_out_.erase(timed_out_.begin());
    timed_out_.insert(process);
  }
  if (!report) {
    run_.guest.signal(process, SIGKILL);
    report = co_await await_guest(process, forever);
    if (!report) throw wire::malformed();
  }
  end.exit_code = report->status.exit_code;
  end.stdout_bytes = report->status.stdout_bytes;
  end.stderr_bytes = report->status.stderr_bytes;
  share_exit(process, std::move(report));
  co_return end;
}

Task<> Commands::finish(CommandFinished end, bool foreground) {
  core::Note note = note_of(end);
  if (output_ != nullptr) output_->finish(end.process);
  co_await run_.finish_work(std::move(note), foreground, end.exit_code == 0 && !end.timed_out);
  unwatch(end.process);
}

void Commands::share_exit(ProcessId process, std::optional<wire::Process> last_report) {
  const std::scoped_lock lock(mutex_);
  watched_.at(process)->over = true;
  watched_.at(process)->last_report = std::move(last_report);
  changed_.notify_all();
}

void Commands::unwatch(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  watched_.at(process)->over = true;  // A command that could not be started had no watcher to say so.
  watched_.erase(process);
  changed_.notify_all();
}

Task<wire::Process> Commands::await_exit(ProcessId process, std::stop_token stop) {
  std::shared_ptr<const Sighting> sighting;
  if (const std::scoped_lock lock(mutex_); watched_.contains(process)) sighting = watched_.at(process);
  if (sighting) {
    const std::function<bool()> is_over = [this, &sighting] {
      const std::scoped_lock lock(mutex_);
      return sighting->over;
    };
    const bool over = co_await changed_.wait_until(is_over, forever, stop);
    if (auto report = over ? sighting->last_report : std::nullopt) co_return std::move(*report);
  }
  // If the wait was cancelled or the guest is lost, this call fails and says why.
  co_return co_await run_.guest.final_report(process, stop);
}

Task<> Commands::await_record(ProcessId process, std::stop_token stop, Duration limit) {
  const std::function<bool()> is_recorded = [this, process] {
    const std::scoped_lock lock(mutex_);
    return !watched_.contains(process);
  };
  co_await changed_.wait_until(is_recorded, limit, stop);
}

bool Commands::is_watching(std::optional<ProcessId> process) {
  const std::scoped_lock lock(mutex_);
  return process ? watched_.contains(*process) : !watched_.empty();
}

bool Commands::timed_out(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  return timed_out_.contains(process);
}

void Commands::close() {
  block_on(changed_.wait_until([this] {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    return watched_.empty();
  }));
}

}  // namespace sandmoat::host
