#include "host/cli/errand.hpp"
#include "host/cli/requests.hpp"

// The commands that make a run or start a process in one.
namespace sandmoat::host::cli {
namespace {

// Does `work`, which gives a process's record, and returns the exit status. If that is not 0, says which limit was in
// the way, unless the run had reached it `earlier`.
int conclude(const Client& client, const std::string& id, const Json& earlier, const std::function<Json()>& work) {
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
  if (status == 0) return status;
  const Json run = settled_run(client, id, false);
  if (status == status_killed && !run.at("end_reason").is_null()) return report_ending(run);
  for (const Json& limit : run.at("usage").at("limits_reached")) {
    if (is_news(limit, earlier, status)) say(limit_line(limit, run.at("limits")));
  }
  return status;
}

int attach_to_living_run(const Options& options, const Json& request) {
  Interruption interruption;
  const Client client(options, Reach::server);
  const Json run = client.call("GET", run_path(options.run));
  if (!run.at("end_reason").is_null()) return report_ending(run);
  return conclude(client, options.run, run.at("usage").at("limits_reached"),
                  [&] { return attach(client, options.run, request, options, interruption); });
}

}  // namespace

int run_command(const Options& options) {
  Errand errand(options);
  const Client client(options, Reach::embedded);
  return errand.carry_out(client, [&](const std::string& run) {
    return conclude(client, run, Json::array(), [&] {
      errand.copy_inputs(client, run);
      return attach(client, run, {{"argv", options.command}}, options, errand.interruption);
    });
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
