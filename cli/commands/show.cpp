#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"

namespace sandmoat::cli {
namespace {

struct ShowCommand : Command {
  std::string run;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    print_run(Client(connection, Reach::either).call("GET", run_path(run)), json);
    return 0;
  }
};

}  // namespace

CommandEntry show_command() { return entry_for<ShowCommand>("show", "Show a run"); }

}  // namespace sandmoat::cli
