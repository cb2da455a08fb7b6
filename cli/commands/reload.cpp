#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

struct ReloadCommand : Command {
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Json report = Client(connection, Reach::server).call("POST", "/v1/reload");
    std::vector<Row> rows;
    for (const auto& [label, member] :
         {std::pair{"applied", "applied"}, {"needs a restart", "needs_restart"}, {"rejected", "rejected"}}) {
      for (const Json& item : report.at(member)) rows.push_back({label, plain(item)});
    }
    if (json) {
      print_json(report);
    } else if (rows.empty()) {
      print("Nothing has changed.\n");
    } else {
      print_table(rows);
    }
    for (const Json& warning : report.at("warnings")) say(plain(warning));
    if (report.at("rejected").empty()) return 0;
    say("nothing was applied, and the old configuration stays in force");
    return status_failed;
  }
};

}  // namespace

CommandEntry reload_command() {
  return entry_for<ReloadCommand>("reload", "Have a server read its configuration again");
}

}  // namespace sandmoat::cli
