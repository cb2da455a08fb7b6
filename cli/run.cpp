#include "cli/errand.hpp"
#include "cli/requests.hpp"

// The commands that make a run or start a process in one.
namespace sandmoat::host::cli {
namespace {

// Does `work`, which gives a process's record, and returns the exit status. Names each limit that was in the way,
// given those that the run had reached `earlier`.
int finish(const Client& client, const std::string& id, const Json& earlier, const std::function<Json()>& work) {
  Json process;
  try {
    process = work();
  } catch (const Error& error) {
    if (error.code() != code::run_ended && error.code() != code::sandbox_failed && error.code() != code::unavailable) {
      throw;
    }
    const Json run = settled_run(client, id, true);
    if (run.at("end_reason").is_null()) throw;
    return report_ending(run);
  }
  if (process.at("timed_out") == true) {
    say("the command passed its timeout; raise it with --timeout");
    return status_deadline;
  }
  const int status = process.at("exit_code");
  const Json run = settled_run(client, id, false);
  if (status == status_killed && !run.at("end_reason").is_null()) return report_ending(run);
  std::ranges::for_each(limit_lines(run, earlier, process), say);
  return status;
}

int attach_to_living_run(const Options& options, const Json& request) {
  Interruption interruption;
  const Client client(options, Reach::server);
  const Json run = client.call("GET", run_path(options.run));
  if (!run.at("end_reason").is_null()) return report_ending(run);
  return finish(client, options.run, run.at("usage").at("limits_reached"), [&] {
    Json process = attach(client, options.run, request, options, interruption);
    if (process.contains("unfinished"))
      say("still running after the command, with output that is not shown: " + left_running(process));
    return process;
  });
}

}  // namespace

int run_command(const Options& options) {
  Errand errand(options);
  const Client client(options, Reach::embedded);
  return errand.carry_out(client, [&](const std::string& run) {
    Json process = Json::object();
    const int status = finish(client, run, Json::array(), [&] {
      errand.copy_inputs(client, run);
      process = attach(client, run, {{"argv", options.command}}, options, errand.interruption);
      return process;
    });
    // A background job may be meant to be killed, but a filter had not finished the command's own work.
    const bool unfinished = process.contains("unfinished");
    if (const std::string names = left_running(process); unfinished || (!names.empty() && errand.wants_results())) {
      say("killed, as they were still running when the command exited: " + names);
    }
    const bool cut_short = unfinished && errand.wants_results();
    return status == 0 && cut_short ? status_failed : status;
  });
}

int create_command(const Options& options) {
  const Json request = create_request(options);
  const std::vector<Input> inputs = read_inputs(options);
  const Interruption interruption;
  const Client client(options, Reach::server);
  OwnedRun run(client, request);
  for (const Input& input : inputs) copy_in(client, run.id(), input, interruption.token());
  if (const auto status = interruption.status()) return *status;
  const Json& record = run.keep();
  print((options.json ? to_text(record, 2) : run.id()) + "\n");
  return 0;
}

int exec_command(const Options& options) {
  Json request = process_request(options, options.command);
  if (!options.detach) {
    if (options.json) throw Error(code::invalid, "`--json` goes with `--detach`; otherwise stdout is the command's");
    return attach_to_living_run(options, request);
  }
  request["overflow"] = "drop";
  if (options.tty) request["terminal"] = Json::object();
  const Json process = Client(options, Reach::server).call("POST", run_path(options.run) + "/processes", request);
  print((options.json ? to_text(process, 2) : process.at("id").get<std::string>()) + "\n");
  return 0;
}

int shell_command(const Options& options) {
  Options with_terminal = options;
  with_terminal.tty = true;
  const std::vector<std::string> best_shell{"sh", "-c",
                                            R"(command -v bash >/dev/null && PS1='\u@\h:\w\$ ' exec bash; exec sh)"};
  return attach_to_living_run(with_terminal,
                              process_request(options, options.command.empty() ? best_shell : options.command));
}

}  // namespace sandmoat::host::cli
