#include "host/control/commands.hpp"

#include <csignal>

#include <sandmoat/time.hpp>

#include "core/json.hpp"

namespace sandmoat::host {
namespace {

// Long enough to hear that a command had exited in time.
constexpr std::chrono::seconds least_timeout{1};
// The guest keeps each timeout too, in case this host is suspended. It acts this much later.
constexpr std::chrono::milliseconds guest_timeout_delay{250};

core::Note started(ProcessId process, const Launch& launch) {
  Json env = Json::array();
  for (const auto& [name, value] : launch.command.env) env.push_back(name);
  return {"command.started",
          {{"process", process_name(process)},
           {"argv", wire::abridged(launch.command.argv)},
           {"env", env},
           {"terminal", launch.command.rows > 0},
           {"foreground", launch.foreground},
           {"timeout", launch.timeout ? thousandths(launch.timeout->count()) : Json()}},
          launch.actor};
}

core::Note failed(ProcessId process, const std::exception& error) {
  return {"command.finished",
          {{"process", process_name(process)}, {"exit_code", nullptr}, {"timed_out", false}, {"error", error.what()}}};
}

}  // namespace

wire::Process Commands::launch(const Launch& launch) {
  const ProcessId process = run_.guest.next_id();
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) throw Error(code::run_ended, "the run has ended");
    // The guest has the same limit, but each watcher is a thread of the host's.
    if (watched_.size() >= wire::max_processes) throw Error(code::limit_reached, "the run has 256 commands running");
    watched_.insert(process);
  }
  try {
    if (launch.foreground) {
      run_.runs.begin_work(run_.id, started(process, launch));
    } else {
      run_.record(started(process, launch));
    }
  } catch (const std::exception&) {
    unwatch(process);
    throw;
  }
  try {
    const Duration guest_timeout = launch.timeout ? *launch.timeout + guest_timeout_delay : Duration();
    wire::Process report = run_.guest.start(process, launch.command, guest_timeout);
    run_.workers.post(Pool::turns, run_.project,
                      [this, process, watched = Launch{.foreground = launch.foreground, .timeout = launch.timeout}] {
                        watch(process, watched);
                      });
    return report;
  } catch (const std::exception& error) {
    finish(process, launch, failed(process, error));
    throw;
  }
}

void Commands::adopt(RunStore& store) {
  std::map<ProcessId, Launch> open;
  EventQuery query{.run = run_.id, .types = {"command.started", "command.finished"}, .limit = 1000};
  for (auto page = store.events(query).events; !page.empty(); page = store.events(query).events) {
    for (const Event& event : page) {
      query.after = event.seq;
      const Json data = Json::parse(event.data);
      const ProcessId process = std::stoull(data.at("process").get<std::string>().substr(1));
      run_.guest.number_after(process);
      if (event.type == "command.finished") {
        open.erase(process);
        continue;
      }
      Launch& launch = open[process] = {};
      if (const Json timeout = data.value("timeout", Json()); timeout.is_number()) {
        const Time due = event.time + Duration(std::llround(timeout.get<double>() * 1000));
        launch.timeout = std::max<Duration>(due - system_now(), least_timeout);
      }
    }
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& entry : open) {
    watched_.insert(entry.first);
    run_.workers.post(Pool::turns, run_.project, [this, entry] { watch(entry.first, entry.second); });
  }
}

void Commands::watch(ProcessId process, const Launch& launch) {
  std::optional<core::Note> note;
  try {
    auto report = run_.guest.wait_for(process, launch.timeout.value_or(Link::forever), {});
    const bool late = !report || (launch.timeout && report->timed_out);
    if (late) {
      const std::scoped_lock lock(mutex_);
      if (timed_out_.size() == wire::max_processes) timed_out_.erase(timed_out_.begin());
      timed_out_.insert(process);
    }
    if (!report) {
      run_.guest.signal(process, SIGKILL);
      report = run_.guest.final_report(process, {});
    }
    const Json data{{"process", process_name(process)}, {"exit_code", report->status.exit_code}, {"timed_out", late}};
    note = core::Note("command.finished", data).from_sandbox();
  } catch (const std::exception& error) {
    if (left_) return unwatch(process);
    note = failed(process, error);
  }
  finish(process, launch, *note);
}

void Commands::finish(ProcessId process, const Launch& launch, const core::Note& note) {
  run_.finish_work(note, launch.foreground);
  unwatch(process);
}

void Commands::unwatch(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  watched_.erase(process);
  changed_.notify_all();
}

wire::Process Commands::wait(ProcessId process, const std::stop_token& stop, Duration record_limit) {
  wire::Process report = run_.guest.final_report(process, stop);
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, record_limit, [&] { return !watched_.contains(process); });
  return report;
}

bool Commands::timed_out(ProcessId process) {
  const std::scoped_lock lock(mutex_);
  return timed_out_.contains(process);
}

void Commands::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  changed_.wait(lock, [this] { return watched_.empty(); });
}

}  // namespace sandmoat::host
