#include "cli/run_report.hpp"

#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

// How many files the local runtime allows a run with this `disk`.
std::int64_t file_limit(std::int64_t disk) { return std::max<std::int64_t>(disk / 8192, 1024); }

// What to tell the user about a limit that a run reached.
std::string limit_line(const std::string& limit, const Json& limits) {
  if (limit == "machine_memory") {
    return "a process was killed because the sandboxes on this machine together ran out of memory; run fewer at once";
  }
  if (!limits.value(limit, Json()).is_number()) return "the run reached its " + limit + " limit";
  const auto value = limits.at(limit).get<std::int64_t>();
  if (limit == "memory") {
    return "a process was killed at the memory limit of " + format_size(value) + "; raise it with --memory";
  }
  if (limit == "pids") {
    return "the run reached its limit of " + std::to_string(value) + " processes and threads; raise it with --pids";
  }
  // The kernel says "No space left" whether it is bytes or files that have run out, and --disk raises both.
  return "the run filled its disk of " + format_size(value) +
         "; raise it with --disk, which also raises its limit of " + std::to_string(file_limit(value)) + " files";
}

}  // namespace

std::vector<std::string> limit_lines(const Json& run, const Json& earlier, const Json& process) {
  const Json again = process.value("limits_reached", Json::array());
  std::vector<std::string> lines;
  for (const Json& limit : run.at("usage").at("limits_reached")) {
    const bool is_news = std::ranges::count(earlier, limit) == 0 || std::ranges::count(again, limit) > 0;
    if (is_news) lines.push_back(limit_line(limit, run.at("limits")));
  }
  return lines;
}

std::string left_running(const Json& process) {
  return join(process.value("left_running", std::vector<std::string>()), ", ");
}

int report_ending(const Json& run) {
  const Json& reason = run.at("end_reason");
  if (reason == "deadline") {
    const Duration deadline(std::llround(run.at("limits").at("deadline").get<double>() * 1000));
    say("the run passed its deadline of " + format_duration(deadline) + "; raise it with --deadline");
    return status_deadline;
  }
  if (reason == "out_of_memory") {
    const bool together = std::ranges::count(run.at("usage").at("limits_reached"), "machine_memory") > 0;
    say(limit_line(together ? "machine_memory" : "memory", run.at("limits")));
    return status_killed;
  }
  say("the run ended: " + (run.at("end_detail").is_string() ? run.at("end_detail") : reason).get<std::string>());
  return status_failed;
}

Json await_ending(const Client& client, const std::string& id) {
  Json run = client.call("GET", run_path(id));
  for (int tries = 0; run.at("end_reason").is_null() && tries < 30; ++tries) {
    ::usleep(static_cast<useconds_t>(tries + 1) * 15'000);
    run = client.call("GET", run_path(id));
  }
  return run;
}

int unless_run_ends(const Client& client, const std::string& id, const std::function<int()>& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() != code::run_ended && error.code() != code::sandbox_failed && error.code() != code::unavailable) {
      throw;
    }
    const Json run = await_ending(client, id);
    if (run.at("end_reason").is_null()) throw;
    return report_ending(run);
  }
}

int report_process(const Client& client, const std::string& id, const Json& earlier, const Json& process) {
  if (process.at("timed_out") == true) {
    say("the command passed its timeout; raise it with --timeout");
    return status_deadline;
  }
  const int status = process.at("exit_code");
  const Json run = client.call("GET", run_path(id));
  if (status == status_killed && !run.at("end_reason").is_null()) return report_ending(run);
  std::ranges::for_each(limit_lines(run, earlier, process), say);
  return status;
}

}  // namespace sandmoat::cli
