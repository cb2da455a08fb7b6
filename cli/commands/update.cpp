#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/requests.hpp"

namespace sandmoat::cli {
namespace {

// The API replaces the whole list, so the run's other credentials are named in it too.
void keep_the_others(Json& credentials, const Json& run) {
  for (const Json& held : run.at("credentials")) {
    const auto has_its_name = [&](const Json& given) { return given.at("name") == held.at("name"); };
    if (std::ranges::none_of(credentials, has_its_name)) credentials.push_back({{"name", held.at("name")}});
  }
}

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
    Json request = update_request(settings);
    if (request.empty()) {
      throw Error(code::invalid, "say what to change: --cpu, --memory, --deadline, --allow or --token");
    }
    const Client client(connection, Reach::server);
    if (request.contains("credentials")) keep_the_others(request["credentials"], client.call("GET", run_path(run)));
    print_run(client.call("PATCH", run_path(run), request), json);
    return 0;
  }
};

}  // namespace

CommandEntry update_command() {
  return entry_for<UpdateCommand>("update", "Change a living run's limits, allow-list or tokens");
}

}  // namespace sandmoat::cli
