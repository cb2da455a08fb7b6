#include "cli/commands/list.hpp"
#include "cli/copy.hpp"
#include "cli/owned_run.hpp"
#include "cli/requests.hpp"
#include "cli/signals.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct CreateCommand : Command {
  InputOptions input_options;
  RunSettings settings;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    input_options.declare(flags);
    settings.declare(flags);
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Json request = create_request(settings);
    const std::vector<Input> inputs = read_inputs(input_options);
    const Interruption interruption;
    const Client client(connection, Reach::server);
    OwnedRun run(client, request);
    if (request.contains("from")) require_no_saved_repository(client, run.id(), inputs);
    for (const Input& input : inputs) copy_in(client, run.id(), input, interruption.token());
    if (const auto status = interruption.status()) return *status;
    const Json& record = run.keep();
    print((json ? to_text(record, 2) : run.id()) + "\n");
    return 0;
  }
};

}  // namespace

CommandEntry create_command() { return entry_for<CreateCommand>("create", "Make a run on a server, and print its id"); }

}  // namespace sandmoat::cli
