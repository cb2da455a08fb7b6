#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/requests.hpp"

namespace sandmoat::cli {
namespace {

struct UpdateCommand : Command {
  std::string run;
  ChangeableSettings settings;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    settings.declare(flags);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Json request = update_request(settings);
    if (request.empty()) throw Error(code::invalid, "say what to change: --cpu, --memory, --deadline or --allow");
    print_run(Client(connection, Reach::server).call("PATCH", run_path(run), request), json);
    return 0;
  }
};

}  // namespace

CommandEntry update_command() {
  return entry_for<UpdateCommand>("update", "Change a living run's limits or allow-list");
}

}  // namespace sandmoat::cli
