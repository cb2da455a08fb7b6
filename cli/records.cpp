#include "cli/records.hpp"

#include "cli/terminal.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

std::string size_text(const Json& bytes) { return bytes.is_number() ? format_size(bytes) : ""; }

// A list of objects, of which most have only a host or a name.
std::string entries(Json list) {
  for (Json& entry : list) entry = entry.size() == 1 ? Json(entry.front()) : entry;
  return listed(list);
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

void print_json(const Json& record) { print(to_text(record, 2) + "\n"); }

void print_run(const Json& run, bool json) {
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
  for (const char* name : {"outcome", "image", "from", "save", "snapshot", "save_error"})
    row(name, plain(run.value(name, Json())));
  for (const char* name : {"sandbox", "labels", "env", "tools", "template_tools", "degraded"}) {
    row(name, listed(run.at(name)));
  }
  for (const char* name : {"allow", "template_allow", "credentials"}) row(name, entries(run.at(name)));
  if (run.at("drive") != "none") row("drive", run.at("drive"));
  if (run.at("search") == true) row("search", "granted");
  for (const char* name : {"connectors", "services"}) row(name, listed(run.at(name)));
  row("grants", listed(run.value("grants", Json::object())));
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
}

void print_items(const Json& items, bool json, const Row& heading, const RowOfItem& row) {
  if (json) return print_json({{"items", items}, {"next", nullptr}});
  std::vector<Row> rows{heading};
  for (const Json& item : items) rows.push_back(row(item));
  print_table(rows);
}

RowOfItem columns(const Row& names) {
  return [names](const Json& item) {
    Row row;
    for (const auto& name : names) row.push_back(plain(item.value(name, Json())));
    return row;
  };
}

}  // namespace sandmoat::cli
