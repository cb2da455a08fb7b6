#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

struct ApproveCommand : Command {
  std::string run;
  std::optional<std::string> approval;
  bool deny = false;
  std::optional<std::string> message;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    declare_run_id(flags, run);
    flags.argument("APPROVAL", approval, "The approval's id");
    flags.toggle("--deny", deny, "Refuse the call or the host");
    flags.value("--message", message, "TEXT", "Why. With --deny, the model is told");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Client client(connection, Reach::server);
    const std::string approvals = run_path(run) + "/approvals";
    if (approval) {
      const Json answer{{"decision", deny ? "deny" : "allow"}, {"message", message.value_or("")}};
      const Json resolved = client.call("POST", approvals + "/" + percent_encode(*approval), answer);
      if (json) print_json(resolved);
      return 0;
    }
    if (deny || message) throw Error(code::invalid, "name the approval; `sandmoat approve RUN` lists them");
    print_items(client.all_items(approvals), json, {"APPROVAL", "EXPIRES", "TOOL", "INPUT"},
                columns({"approval", "expires_at", "tool", "input"}));
    return 0;
  }
};

}  // namespace

CommandEntry approve_command() {
  return entry_for<ApproveCommand>("approve",
                                   "Answer a tool call or a host that waits for approval, or list those that do");
}

}  // namespace sandmoat::cli
