#include "cli/records.hpp"

#include "cli/copy.hpp"
#include "cli/requests.hpp"
#include "cli/streams.hpp"
#include "cli/terminal.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"
#include "host/server/telemetry.hpp"

// The commands that show, change or end runs.
namespace sandmoat::host::cli {
namespace {

std::string size_text(const Json& bytes) { return bytes.is_number() ? format_size(bytes) : ""; }

// A list of objects, of which most have only a host or a name.
std::string entries(Json list) {
  for (Json& entry : list) entry = entry.size() == 1 ? Json(entry.front()) : entry;
  return listed(list);
}

int print_run(const Json& run, bool json) {
  if (json) return print_json(run);
  const Json& limits = run.at("limits");
  const Json& usage = run.at("usage");
  std::vector<std::vector<std::string>> rows;
  const auto row = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) rows.push_back({name, value});
  };
  for (const char* name :
       {"id", "state", "end_reason", "end_detail", "project", "task", "agent", "template", "harness", "source",
        "identity", "model", "max_tokens", "created_by", "created_at", "expires_at", "ended_at"}) {
    row(name, plain(run.at(name)));
  }
  for (const char* name : {"sandbox", "labels", "env", "tools", "template_tools", "degraded"}) {
    row(name, listed(run.at(name)));
  }
  for (const char* name : {"allow", "template_allow", "credentials"}) row(name, entries(run.at(name)));
  if (run.at("drive") != "none") row("drive", run.at("drive"));
  if (run.at("search") == true) row("search", "granted");
  for (const char* name : {"connectors", "services"}) row(name, listed(run.at(name)));
  Json shown{
      {"cpu", limits.at("cpu")}, {"memory", size_text(limits.at("memory"))}, {"disk", size_text(limits.at("disk"))}};
  if (!limits.at("pids").is_null()) shown["pids"] = limits.at("pids");
  row("limits", listed(shown));
  const bool measured = usage.at("cpu_seconds") != 0 || usage.at("memory_peak") != 0;
  const Json used{{"cpu", plain(usage.at("cpu_seconds")) + "s"}, {"memory_peak", size_text(usage.at("memory_peak"))}};
  row("usage", measured ? listed(used) : "not measured");
  if (!run.at("model").is_null()) {
    row("tokens", listed({{"input", usage.at("input_tokens")}, {"output", usage.at("output_tokens")}}));
  }
  row("limits_reached", listed(usage.at("limits_reached")));
  print_table(rows);
  return 0;
}

std::string with_filters(std::string target, const Options& options, std::initializer_list<std::string> names) {
  for (const auto& name : names) {
    for (const auto& value : options.list("--" + name)) target = with_query(target, name, value);
    if (const auto value = options.value("--" + name)) target = with_query(target, name, *value);
  }
  return target;
}

}  // namespace

std::string plain(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

std::string listed(const Json& values) {
  std::vector<std::string> parts;
  for (const auto& item : values.items()) {
    parts.push_back((values.is_object() ? item.key() + "=" : "") + plain(item.value()));
  }
  return join(parts, ", ");
}

int print_json(const Json& record) {
  print(to_text(record, 2) + "\n");
  return 0;
}

int show_command(const Options& options) {
  return print_run(Client(options, Reach::either).call("GET", run_path(options.run)), options.json);
}

int update_command(const Options& options) {
  const Json request = update_request(options);
  if (request.empty()) throw Error(code::invalid, "say what to change: --cpu, --memory, --deadline or --allow");
  return print_run(Client(options, Reach::server).call("PATCH", run_path(options.run), request), options.json);
}

int end_command(const Options& options) {
  const Fd output = open_output(options);
  const Client client(options, Reach::server);
  // If this fails the run lives on, so that nothing is lost.
  if (output) copy_artifacts(client, options.run, output, {});
  const Json run = client.call("DELETE", run_path(options.run));
  return options.json ? print_json(run) : 0;
}

int ls_command(const Options& options) {
  const Json list = Client(options, Reach::either)
                        .call("GET", with_filters("/v1/runs", options, {"state", "label", "project", "limit"}));
  if (options.json) return print_json(list);
  std::vector<std::vector<std::string>> rows{{"ID", "STATE", "PROJECT", "CREATED", "END REASON", "TASK"}};
  for (const Json& run : list.at("items")) {
    auto& row = rows.emplace_back();
    for (const char* name : {"id", "state", "project", "created_at", "end_reason", "task"}) {
      row.push_back(plain(run.at(name)));
    }
  }
  print_table(rows);
  if (!list.at("next").is_null()) say("there are more runs; raise --limit, or filter with --state or --label");
  return 0;
}

int events_command(const Options& options) {
  const Client client(options, Reach::either);
  if (!options.run.empty() && !options.values.empty()) {
    throw Error(code::invalid,
                "`" + options.values.begin()->first + "` is for the audit trail, so it cannot go with a run");
  }
  std::string target = with_filters(options.run.empty() ? "/v1/events" : run_path(options.run) + "/events", options,
                                    {"type", "project", "host"});
  for (const std::string name : {"since", "until"}) {
    const auto text = options.value("--" + name);
    const auto ago = text ? parse_duration(*text) : std::nullopt;
    if (text) target = with_query(target, name, ago ? format_time(system_now() - *ago) : *text);
  }
  const auto show = [&](const Json& event) {
    const std::string about = options.run.empty() ? plain(event.at(event.at("run").is_null() ? "project" : "run")) +
                                                        "  " + plain(event.at("actor")) + "  "
                                                  : "";
    const std::string line =
        plain(event.at("time")) + "  " + about + plain(event.at("type")) + "  " + listed(event.at("data"));
    print((options.json ? event.dump(-1, ' ', true) : printable(trim(line))) + "\n");
    return true;
  };
  if (options.follow) {
    follow_events(client, target, show);
  } else {
    client.for_each_item(target, show);
  }
  return 0;
}

}  // namespace sandmoat::host::cli
