#include "cli/commands/list.hpp"
#include "cli/records.hpp"
#include "cli/requests.hpp"
#include "cli/streams.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

// In the audit trail, a line also says which run or project the event is about, and who caused it.
std::string event_line(const Json& event, bool in_audit_trail) {
  std::string line = plain(event.at("time")) + "  ";
  if (in_audit_trail) {
    line += plain(event.at(event.at("run").is_null() ? "project" : "run")) + "  " + plain(event.at("actor")) + "  ";
  }
  line += plain(event.at("type")) + "  " + listed(event.at("data"));
  return printable(trim(line));
}

struct EventsCommand : Command {
  std::optional<std::string> run;
  std::vector<std::string> types;
  std::optional<std::string> project;
  std::optional<std::string> hostname;
  std::optional<std::string> since;
  std::optional<std::string> until;
  bool follow = false;
  bool json = false;
  ConnectionOptions connection;

  void declare(Flags& flags) override {
    flags.argument("RUN", run, "The run's id");
    flags.repeated("--type", types, "TYPE", "Only events of these types");
    flags.value("--project", project, "NAME", "Without a run: only this project's");
    flags.value("--host", hostname, "HOST", "Without a run: only those about this outside host");
    flags.value("--since", since, "TIME", "Without a run: from this RFC 3339 time, or this long ago");
    flags.value("--until", until, "TIME", "Without a run: before this RFC 3339 time, or this long ago");
    flags.toggle("-f,--follow", follow, "Go on as events come");
    declare_json(flags, json);
    connection.declare(flags);
  }

  [[nodiscard]] int execute() const override {
    const Client client(connection, Reach::either);
    const std::optional<std::string> id = run == "" ? std::nullopt : run;
    std::string target = with_filters(id ? run_path(*id) + "/events" : "/v1/events", "type", types);
    const std::map<std::string, std::optional<std::string>> audit_filters{
        {"host", hostname}, {"project", project}, {"since", as_time(since)}, {"until", as_time(until)}};
    for (const auto& [name, value] : audit_filters) {
      if (id && value)
        throw Error(code::invalid, "`--" + name + "` is for the audit trail, so it cannot go with a run");
      target = with_filter(target, name, value);
    }
    const auto show = [&](const Json& event) {
      print((json ? event.dump(-1, ' ', true) : event_line(event, !id)) + "\n");
      return true;
    };
    if (follow) {
      follow_events(client, id, target, show);
    } else {
      client.for_each_item(target, show);
    }
    return 0;
  }
};

}  // namespace

CommandEntry events_command() {
  return entry_for<EventsCommand>("events", "Show a run's events, or the audit trail of all");
}

}  // namespace sandmoat::cli
