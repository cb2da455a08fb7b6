#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct LsCommand : Command {
  std::vector<std::string> states;
  std::vector<std::string> labels;
  std::optional<std::string> project;
  std::optional<std::string> limit;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.repeated("--state", states, "STATE", "Only runs in one of these states");
    flags.repeated("--label", labels, "K=V", "Only runs with all of these labels");
    flags.value("--project", project, "NAME", "Only this project's runs");
    flags.value("--limit", limit, "N", "How many at most. Default: 100");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    std::string target = with_filters("/v1/runs", "state", states);
    target = with_filters(target, "label", labels);
    target = with_filter(target, "project", project);
    target = with_filter(target, "limit", limit);
    const Json page = Client(connection, Reach::either).call("GET", target);
    if (json) {
      print_json(page);
      return 0;
    }
    print_items(page.at("items"), json, {"ID", "STATE", "PROJECT", "CREATED", "END REASON", "TASK"},
                columns({"id", "state", "project", "created_at", "end_reason", "task"}));
    if (!page.at("next").is_null()) say("there are more runs; raise --limit, or filter with --state or --label");
    return 0;
  }
};

}  // namespace

CommandEntry ls_command() { return entry_for<LsCommand>("ls", "List runs, newest first"); }

}  // namespace sandmoat::cli
