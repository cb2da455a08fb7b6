#include "cli/attach.hpp"
#include "cli/commands/list.hpp"
#include "cli/requests.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct ExecCommand : Command {
  std::string run;
  ProcessOptions launch;
  StreamOptions streams;
  std::optional<std::string> timeout;
  bool detach = false;
  bool json = false;
  ConnectionOptions connection;
  std::vector<std::string> command;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    launch.declare(flags);
    streams.declare(flags);
    flags.value("--timeout", timeout, "TIME", "Kill the command after this long");
    flags.toggle("-d,--detach", detach, "Leave it in the background, and print its id");
    declare_json(flags, json);
    connection.declare(flags);
    flags.trailing_command(command, Presence::required);
  }

  [[nodiscard]] int execute() const override {
    Json request = process_request(launch, command, timeout);
    if (!detach) {
      if (json) throw Error(code::invalid, "`--json` goes with `--detach`; otherwise stdout is the command's");
      return attach_to_living_run(connection, run, request, streams);
    }
    request["overflow"] = "drop";
    if (streams.tty) request["terminal"] = Json::object();
    const Json process = Client(connection, Reach::server).call("POST", run_path(run) + "/processes", request);
    print((json ? to_text(process, 2) : process.at("id").get<std::string>()) + "\n");
    return 0;
  }
};

}  // namespace

CommandEntry exec_command() { return entry_for<ExecCommand>("exec", "Run a command in a living run"); }

}  // namespace sandmoat::cli
