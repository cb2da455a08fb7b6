#include "host/config/check.hpp"

#include <sandmoat/auth.hpp>
#include <sandmoat/grants.hpp>

#include "host/config/presets.hpp"
#include "host/input/grants.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t most_config_errors = 100;

// Whether the error is only there because something was skipped.
bool is_follow_up(const FieldError& error, const std::set<std::string>& skipped) {
  const bool has_another_runtime = skipped.contains("plugins.runtime");
  if (has_another_runtime && (error.code() == code::unsupported || is_within_key(error.path(), "accept"))) return true;
  const auto is_about_plugins = [](const std::string& path) {
    return is_within_key(path, "plugin") || is_within_key(path, "plugins.secrets");
  };
  if (error.code() == source_not_running && std::ranges::any_of(skipped, is_about_plugins)) return true;
  return std::ranges::any_of(skipped, [&](const std::string& path) {
    return is_within_key(path, error.path()) || is_within_key(error.path(), path);
  });
}

std::string enclosing_key(const std::string& path) {
  const std::size_t end = path.find_last_of(".[");
  return end == std::string::npos ? "" : path.substr(0, end);
}

template <class Map>
std::string hint_among(const std::string& name, const Map& defined) {
  std::vector<std::string_view> names;
  names.reserve(defined.size());
  for (const auto& entry : defined) names.emplace_back(entry.first);
  return suggestion(name, names, "");
}

template <class Map>
void warn_of_undefined(const std::string& key, const std::vector<std::string>& names, const std::string& section,
                       const Map& defined, std::vector<std::string>& warnings) {
  for (const std::string& name : names) {
    if (defined.contains(name)) continue;
    warnings.push_back(std::string("`")
                           .append(key)
                           .append("` names ")
                           .append(quote(name))
                           .append(", but there is no `[")
                           .append(section)
                           .append(".")
                           .append(name)
                           .append("]`")
                           .append(hint_among(name, defined)));
  }
}

void warn_of_ceiling(const core::Project& project, const core::Policy& policy, std::vector<std::string>& warnings) {
  if (!project.ceiling) return;
  const std::string key = "projects." + project.id + ".ceiling.";
  warn_of_undefined(key + "credentials", project.ceiling->credentials, "credentials", policy.credentials, warnings);
  warn_of_undefined(key + "models", project.ceiling->models, "models", policy.models, warnings);
  auto connectors =
      parameter_or(find_grant(project.ceiling->services, connectors_route), "servers", std::vector<std::string>());
  for (std::string& entry : connectors) entry = name_and_part(entry).first;
  const auto defined = policy.upstreams.find(connectors_route);
  warn_of_undefined(key + "connectors", connectors, "connectors",
                    defined == policy.upstreams.end() ? std::map<std::string, Upstream>() : defined->second, warnings);
}

void warn_of_pool(const Config& config, std::vector<std::string>& warnings) {
  const Field table = config.document["warm_pool"];
  if (!table["enabled"] && (table["size"] || table["projects"])) {
    warnings.emplace_back("`warm_pool` is not in use: set `enabled = true`");
  }
  warn_of_projects("warm_pool.projects", config.policy.pool.projects, config.policy, warnings);
}

void warn_of_shared_keys(const std::vector<AdminKey>& keys, std::vector<std::string>& warnings) {
  for (const AdminKey& key : keys) {
    const AdminKey& first = *std::ranges::find(keys, key.secret, &AdminKey::secret);
    if (first.actor == key.actor) continue;
    warnings.push_back("`server.admin_keys` has one key for both " + first.actor + " and " + key.actor +
                       ", so the audit trail cannot tell them apart");
  }
}

}  // namespace

void warn_of_projects(const std::string& key, const std::vector<std::string>& names, const core::Policy& policy,
                      std::vector<std::string>& warnings) {
  for (const std::string& name : std::set(names.begin(), names.end())) {
    if (name == core::default_name || name == every_project || policy.projects.contains(name)) continue;
    warnings.push_back("`" + key + "` names " + quote(name) +
                       ", which is not declared here, so that project must be made through the API" +
                       hint_among(name, policy.projects));
  }
}

// Each reader throws at its first fault. So the file is read again without that key, until nothing more is wrong.
CheckedConfig check_config(const Overrides& overrides, const std::shared_ptr<Secrets>& secrets) {
  CheckedConfig checked;
  EarlierReading earlier{secrets};
  while (!checked.config && checked.errors.size() < most_config_errors) {
    try {
      checked.config = load_config(overrides, Role::server, earlier);
    } catch (const FieldError& error) {
      if (!is_follow_up(error, earlier.skipped)) checked.errors.emplace_back(error.what());
      std::string path = error.path();
      while (earlier.skipped.contains(path)) path = enclosing_key(path);
      if (path.empty()) break;
      earlier.skipped.insert(path);
    } catch (const std::exception& error) {
      checked.errors.emplace_back(error.what());
      break;
    }
  }
  return checked;
}

std::vector<std::string> warnings_about(const Config& config) {
  std::vector<std::string> warnings;
  for (const std::string& name : config.unused_tables) {
    // `sandmoat agent` uses these without being told here.
    if (name == "harness-opencode" || find_preset(name)) continue;
    warnings.push_back("`plugin." + name +
                       "` is not in use: name it in `plugins`, a template's `harness` or a wrapper's `wraps`");
  }
  for (const auto& [route, upstreams] : config.policy.upstreams) {
    if (config.services.contains(route) || upstreams.empty()) continue;
    warnings.push_back(route == connectors_route
                           ? R"(`connectors` is not in use: add "mcp-connectors" to `plugins.services`)"
                           : "`upstreams." + service_name(route) +
                                 "` is not in use: `plugins.services` has no such service");
  }
  for (const auto& [id, project] : config.policy.projects) warn_of_ceiling(project, config.policy, warnings);
  warn_of_pool(config, warnings);
  warn_of_shared_keys(config.admin_keys, warnings);
  return warnings;
}

}  // namespace sandmoat::host
