#include "cli/commands/list.hpp"
#include "cli/copy.hpp"
#include "cli/records.hpp"

namespace sandmoat::cli {
namespace {

struct EndCommand : Command {
  std::string run;
  ResultOptions results;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    results.declare_out(flags);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Fd output = open_output(results.out);
    const Client client(connection, Reach::server);
    // If this fails the run lives on, so that nothing is lost.
    if (output) copy_artifacts(client, run, output, {});
    const Json ended = client.call("DELETE", run_path(run));
    if (json) print_json(ended);
    return 0;
  }
};

}  // namespace

CommandEntry end_command() { return entry_for<EndCommand>("end", "End a run"); }

}  // namespace sandmoat::cli
