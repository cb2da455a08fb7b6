#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"

namespace sandmoat::cli {
namespace {

struct PoolListCommand : Command {
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    print_items(Client(connection, Reach::server).all_items("/v1/pools"), json,
                {"PROJECT", "TEMPLATE", "SIZE", "READY", "ERROR"},
                columns({"project", "template", "size", "ready", "error"}));
    return 0;
  }
};

}  // namespace

CommandEntry pool_list_command() { return entry_for<PoolListCommand>("pool list", "Show a server's warm pools"); }

}  // namespace sandmoat::cli
