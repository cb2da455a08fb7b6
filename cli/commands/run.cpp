#include "cli/agent_model.hpp"
#include "cli/attach.hpp"
#include "cli/commands/list.hpp"
#include "cli/one_shot_run.hpp"
#include "cli/run_report.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

bool is_plain_success(const Json& process) {
  return process.at("exit_code") == 0 && process.at("timed_out") == false && !process.contains("limits_reached");
}

struct RunCommand : Command {
  OwnedRunOptions options;
  StreamOptions streams;
  std::vector<std::string> command;

  void declare(Flags& flags) override {
    options.declare_start(flags);
    options.results.declare(flags);
    streams.declare(flags);
    options.declare_connection(flags);
    flags.trailing_command(command, Presence::required);
  }

  [[nodiscard]] int execute() const override {
    const RunSettings& settings = options.settings;
    if (settings.harness && !settings.tools.empty()) {
      throw Error(code::unsupported, "`--tool` cannot be enforced on an agent that `run` starts as a command");
    }
    OneShotRun one_shot(options);
    const Client client(options.connection_for(host::Purpose::command), Reach::embedded,
                        [&](host::Config& config) { provide_model({}, settings, one_shot.request, config); });
    return one_shot.perform(client, [&](const std::string& run) {
      Json process = Json::object();
      const int status = unless_run_ends(client, run, [&] {
        one_shot.copy_inputs(client, run);
        process = attach(client, run, {{"argv", command}}, streams, one_shot.interruption);
        // After a plain success, the record that comes with the run's end has all that is left to report, which saves
        // a call. A run with results needs that call, because it is left alive if they cannot be saved.
        if (client.is_embedded() && is_plain_success(process) && !one_shot.wants_results()) {
          one_shot.report_limits_at_end();
          return 0;
        }
        return report_process(client, run, Json::array(), process);
      });
      // `unfinished` means that a process, such as a filter, was still working on the command's output. Other
      // background jobs may be meant to be killed, so they are named only if results are saved.
      const bool unfinished = process.contains("unfinished");
      if (const std::string names = left_running(process); unfinished || (!names.empty() && one_shot.wants_results())) {
        say("killed, as they were still running when the command exited: " + names);
      }
      const bool cut_short = unfinished && one_shot.wants_results();
      return status == 0 && cut_short ? status_failed : status;
    });
  }
};

}  // namespace

CommandEntry run_command() { return entry_for<RunCommand>("run", "Run one command in a new sandbox, then delete it"); }

}  // namespace sandmoat::cli
