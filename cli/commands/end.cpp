#include "cli/commands/list.hpp"
#include "cli/copy.hpp"
#include "cli/records.hpp"
#include "cli/saving.hpp"

namespace sandmoat::cli {
namespace {

struct EndCommand : Command {
  std::string run;
  ResultOptions results;
  std::optional<std::string> save;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    results.declare_out(flags);
    flags.value("--save", save, "NAME", "Save /workspace and the home folder under this name; '' saves nothing");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Fd output = open_output(results.out);
    const Client client(connection, Reach::server);
    // If this fails the run lives on, so that nothing is lost.
    if (output) copy_artifacts(client, run, output, {});
    const Json ended = client.call("DELETE", with_filter(run_path(run), "save", save));
    const bool saved = await_save(client, ended);
    if (json) print_json(ended.value("save", Json()).is_null() ? ended : client.call("GET", run_path(run)));
    return saved ? 0 : status_failed;
  }
};

}  // namespace

CommandEntry end_command() { return entry_for<EndCommand>("end", "End a run"); }

}  // namespace sandmoat::cli
