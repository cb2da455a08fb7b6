#include "cli/attach.hpp"
#include "cli/commands/list.hpp"
#include "cli/requests.hpp"

namespace sandmoat::cli {
namespace {

struct ShellCommand : Command {
  std::string run;
  ProcessOptions launch;
  ConnectionOptions connection;
  std::vector<std::string> command;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    launch.declare(flags);
    connection.declare(flags);
    flags.trailing_command(command, Presence::optional);
  }

  [[nodiscard]] int execute() const override {
    const std::vector<std::string> best_shell{"sh", "-c",
                                              R"(command -v bash >/dev/null && PS1='\u@\h:\w\$ ' exec bash; exec sh)"};
    const Json request = process_request(launch, command.empty() ? best_shell : command);
    return attach_to_living_run(connection, run, request, {.tty = true});
  }
};

}  // namespace

CommandEntry shell_command() { return entry_for<ShellCommand>("shell", "Open a terminal in a living run"); }

}  // namespace sandmoat::cli
