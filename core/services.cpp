#include "core/services.hpp"

#include "core/grants.hpp"

namespace sandmoat::core {
namespace {

constexpr std::array<std::string_view, 3> access_names{"none", "read", "write"};

bool has(const std::vector<std::string>& list, const std::string& item) { return std::ranges::count(list, item) > 0; }

// `NAME` is a whole connector, and `NAME:TOOL` one of its tools.
std::pair<std::string, std::string> connector_and_tool(const std::string& entry) {
  const std::size_t colon = std::min(entry.find(':'), entry.size());
  return {entry.substr(0, colon), entry.substr(std::min(colon + 1, entry.size()))};
}

void require_running(const std::string& route, const Policy& policy) {
  if (policy.services.contains(route)) return;
  const auto usual = policy.usual_services.find(route);
  const std::string plugin = usual != policy.usual_services.end() ? usual->second : route.substr(route.find('/') + 1);
  throw Error(code::unsupported,
              "this host has no such service to grant: add \"" + plugin + "\" to `plugins.services`, and restart it");
}

void require_connector(const std::string& entry, const Project& project, const Policy& policy) {
  const auto [name, tool] = connector_and_tool(entry);
  if (project.ceiling && !has(project.ceiling->connectors, name) && !has(project.ceiling->connectors, entry)) {
    throw above_ceiling("the connector '" + entry + "'", "connectors", project);
  }
  require_configured("connector", name, policy.connectors.contains(name), policy);
  require_running(connectors_route, policy);
  if (const auto& offered = policy.connectors.at(name).tools; offered && !tool.empty() && !has(*offered, tool)) {
    throw Error(code::invalid, "'" + tool + "' is not among `connectors." + name + ".tools`");
  }
}

}  // namespace

DriveGrant::Access access_named(std::string_view name) {
  const auto* found = std::ranges::find(access_names, name);
  return static_cast<DriveGrant::Access>(found == access_names.end() ? 0 : found - access_names.begin());
}

std::string text_of(const DriveGrant& grant) {
  return std::string(access_names.at(static_cast<std::size_t>(grant.access))) + (grant.prefix.empty() ? "" : ":") +
         grant.prefix;
}

void require_servable(const ServiceRequest& wanted, const Project& project, const Policy& policy) {
  const std::optional<Ceiling>& ceiling = project.ceiling;
  if (ceiling && wanted.drive.access > access_named(ceiling->drive)) {
    throw above_ceiling("'" + text_of({wanted.drive.access}) + "'", "drive", project);
  }
  if (wanted.drive.access != DriveGrant::Access::none) require_running(drive_route, policy);
  if (wanted.search && ceiling && !ceiling->search) throw above_ceiling("web search", "search", project);
  if (wanted.search) require_running(search_route, policy);
  for (const std::string& entry : wanted.connectors) require_connector(entry, project, policy);
  for (const std::string& name : wanted.others) {
    if (!policy.services.contains(std::string(other_routes) + name) &&
        (name == drive_route || name == search_route || name == connectors_route)) {
      throw Error(code::invalid, "'" + name + "' has a grant of its own, and does not belong in `services`");
    }
    if (ceiling && !has(ceiling->services, name))
      throw above_ceiling("the service '" + name + "'", "services", project);
    require_running(std::string(other_routes) + name, policy);
  }
}

ServiceGrants service_grants(const ServiceRequest& granted, const Policy& policy) {
  ServiceGrants grants{.drive = granted.drive, .search = granted.search, .others = granted.others};
  std::map<std::string, std::vector<std::string>> tools;
  for (const std::string& entry : granted.connectors) {
    const auto [name, tool] = connector_and_tool(entry);
    if (policy.connectors.contains(name)) tools[name].push_back(tool);
  }
  for (auto& [name, named] : tools) {
    Connector& connector = grants.connectors.emplace_back(policy.connectors.at(name));
    if (has(named, "")) continue;
    std::erase_if(named, [&](const std::string& tool) { return connector.tools && !has(*connector.tools, tool); });
    connector.tools = std::move(named);
  }
  return grants;
}

bool has_route(const ServiceGrants& grants, const std::string& route) {
  if (route == drive_route) return grants.drive.access != DriveGrant::Access::none;
  if (route == search_route) return grants.search;
  if (route == connectors_route) return !grants.connectors.empty();
  return route.starts_with(other_routes) && has(grants.others, route.substr(other_routes.size()));
}

}  // namespace sandmoat::core
