#include "cli/client.hpp"
#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/requests.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

struct LsCommand : Command {
  std::vector<std::string> states;
  std::vector<std::string> labels;
  std::optional<std::string> project;
  bool failed = false;
  std::optional<std::string> since;
  std::optional<std::string> limit;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.repeated("--state", states, "STATE", "Only runs in one of these states");
    flags.repeated("--label", labels, "K=V", "Only runs with all of these labels");
    flags.value("--project", project, "NAME", "Only this project's runs");
    flags.toggle("--failed", failed, "Only runs whose last command or turn failed, or that could not start");
    flags.value("--since", since, "TIME", "Only runs made from this RFC 3339 time, or this long ago");
    flags.value("--limit", limit, "N", "How many at most. Default: 100");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    std::string target = with_filters("/v1/runs", "state", states);
    target = with_filters(target, "label", labels);
    target = with_filter(target, "project", project);
    target = with_filter(target, "since", as_time(since));
    if (failed) target = with_query(target, "failed", "true");
    const Client client(connection, Reach::either);
    Json page = client.call("GET", with_filter(target, "limit", limit));
    // The server looks at only so many runs for one page.
    const std::int64_t wanted = limit ? whole_number(*limit).value_or(0) : 100;
    while (failed && std::ssize(page.at("items")) < wanted && !page.at("next").is_null()) {
      const std::string rest = with_query(target, "limit", std::to_string(wanted - std::ssize(page.at("items"))));
      const Json more = client.call("GET", with_query(rest, "cursor", page.at("next")));
      for (const Json& run : more.at("items")) page["items"].push_back(run);
      page["next"] = more.at("next");
    }
    if (json) {
      print_json(page);
      return 0;
    }
    print_items(page.at("items"), json, {"ID", "STATE", "OUTCOME", "PROJECT", "CREATED", "END REASON", "TASK"},
                columns({"id", "state", "outcome", "project", "created_at", "end_reason", "task"}));
    if (!page.at("next").is_null()) say("there are more runs; raise --limit, or filter with --state or --label");
    return 0;
  }
};

}  // namespace

CommandEntry ls_command() { return entry_for<LsCommand>("ls", "List runs, newest first"); }

}  // namespace sandmoat::cli
