#include "host/input/shapes.hpp"

#include <algorithm>

#include "host/input/rules.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_environment = 512 * KiB;

}  // namespace

// An entry is text, or as replies give it, an object with that text as its `name`.
std::vector<std::string> read_names(const Field& list) {
  std::vector<std::string> names;
  for (const Field& entry : list.items(1000)) {
    if (!entry.is_text()) entry.only({"name"});
    std::string name = entry.required((entry.is_text() ? entry : entry["name"]).name());
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

core::Limits read_limits(const Field& table, const std::string& prefix) {
  return {.cpu_millis = table[prefix + "cpu"].cpu(),
          .memory = table[prefix + "memory"].size(8 * MiB, largest_size),
          .disk = table[prefix + "disk"].size(1 * MiB, largest_size),
          .pids = table[prefix + "pids"].integer(1, 1'000'000),
          .deadline = table[prefix + "deadline"].duration(Duration(100), core::longest_life)};
}

Environment read_env(const Field& table) {
  Environment env;
  std::size_t total = 0;
  for (const Field& variable : table.members(1000)) {
    const std::string& name = variable.key();
    if (name.empty() || name.size() > 256 || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      variable.fail("must have a name of 1 to 256 bytes, without '='");
    }
    env[name] = variable.required(variable.text(max_argument - name.size() - 1));
    total += name.size() + env[name].size();
  }
  if (total > max_environment) table.fail("is larger than 512KiB in all", code::too_large);
  return env;
}

Labels read_labels(const Field& table) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  Labels labels;
  for (const Field& label : table.members(64)) {
    const std::string& name = label.key();
    if (name.empty() || name.size() > 128 || name.find_first_not_of(allowed) != std::string::npos) {
      label.fail("must have a name of 1 to 128 letters, digits and '-_./'");
    }
    labels[name] = label.required(label.text(1024));
  }
  return labels;
}

core::ToolPolicy read_tools(const Field& table) {
  core::ToolPolicy tools;
  for (const Field& tool : table.members(256)) {
    if (tool.key().size() > 128) tool.fail("must have a name of at most 128 bytes");
    tools[tool.key()] = Json(tool.required(tool.choice({"allow", "ask", "deny"}))).get<core::ToolAction>();
  }
  return tools;
}

void read_project(const Field& table, const std::vector<std::string>& services, core::Project& project) {
  const auto set = [](const Field& field, auto& member, auto value) {
    if (field.is_given()) member = std::move(value);
  };

  const Field quota = table["quota"];
  quota.only(
      {"runs", "runs_per_hour", "cpu", "memory", "tokens_per_run", "tokens_per_day", "storage", "drive", "services"});
  if (quota.is_given() && !quota) project.quota = {};
  set(quota["runs"], project.quota.runs, quota["runs"].integer(0, max_count));
  set(quota["runs_per_hour"], project.quota.runs_per_hour, quota["runs_per_hour"].integer(0, max_count));
  set(quota["cpu"], project.quota.cpu_millis, quota["cpu"].cpu());
  set(quota["memory"], project.quota.memory, quota["memory"].size(8 * MiB, largest_size));
  set(quota["tokens_per_run"], project.quota.tokens_per_run, quota["tokens_per_run"].integer(0, max_count));
  set(quota["tokens_per_day"], project.quota.tokens_per_day, quota["tokens_per_day"].integer(0, max_count));
  set(quota["storage"], project.quota.storage, quota["storage"].size(0, largest_size));
  read_service_quotas(quota, project.quota.services);

  const Field given = table["ceiling"];
  if (!given) {
    set(given, project.ceiling, project.id == core::default_name ? std::nullopt : std::optional(core::Ceiling()));
    return;
  }
  given.only(
      {"templates", "limits", "allow", "credentials", "models", "connectors", "drive", "search", "services", "grants"});
  core::Ceiling ceiling = project.ceiling.value_or(core::Ceiling());
  set(given["templates"], ceiling.templates,
      given["templates"] ? read_names(given["templates"]) : core::Ceiling().templates);
  set(given["allow"], ceiling.allow, read_rules(given["allow"]));
  set(given["credentials"], ceiling.credentials, read_names(given["credentials"]));
  set(given["models"], ceiling.models, read_names(given["models"]));
  read_service_ceiling(given, services, ceiling.services);
  const Field limits = given["limits"];
  limits.only({"cpu", "memory", "disk", "pids", "deadline"});
  if (limits.is_given() && !limits) ceiling.limits = {};
  const core::Limits read = read_limits(limits);
  core::for_each_limit([&](const char* name, auto& member, const auto& value) { set(limits[name], member, value); },
                       ceiling.limits, read);
  project.ceiling = std::move(ceiling);
}

}  // namespace sandmoat::host
