#include <sandmoat/pause.hpp>

#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/log_printer.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

struct PsCommand : Command {
  std::string run;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Json commands = Client(connection, Reach::either).all_items(run_path(run) + "/commands?limit=1000");
    print_items(commands, json, {"ID", "STATUS", "STARTED", "STDOUT", "STDERR", "COMMAND"}, [](const Json& command) {
      return Row{command.at("id"),
                 status_of_command(command),
                 command.at("started_at"),
                 format_size(command.at("stdout_bytes")),
                 format_size(command.at("stderr_bytes")),
                 command_line(command)};
    });
    return 0;
  }
};

struct LogsCommand : Command {
  std::string run;
  std::optional<std::string> process;
  bool follow = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    flags.argument("PROCESS", process, "One command's id, as `ps` shows it");
    flags.toggle("-f,--follow", follow, "Go on until the command, or else the run, has ended");
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Client client(connection, Reach::either);
    LogPrinter printer(client, run, process);
    while (true) {
      // Whatever a run that is deleted by now has printed is in the next look.
      const bool is_last = !follow || client.call("GET", run_path(run)).at("state") == "deleted";
      printer.print_news();
      if (is_last || printer.is_complete()) break;
      pause(std::chrono::milliseconds(200), {});
    }
    printer.finish();
    return 0;
  }
};

struct ResultsDeleteCommand : Command {
  std::string run;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    Client(connection, Reach::either).call("DELETE", run_path(run) + "/results");
    return 0;
  }
};

}  // namespace

CommandEntry ps_command() { return entry_for<PsCommand>("ps", "List a run's commands, also after its end"); }

CommandEntry logs_command() { return entry_for<LogsCommand>("logs", "Show what a run's commands have printed"); }

CommandEntry results_delete_command() {
  return entry_for<ResultsDeleteCommand>("results delete", "Delete the output and artifacts that were kept of a run");
}

}  // namespace sandmoat::cli
