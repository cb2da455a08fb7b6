#include "host/config/services.hpp"

#include "core/services.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

std::string route_of(const core::LoadedPlugin& plugin) {
  for (const char* route : {core::drive_route, core::search_route, core::connectors_route}) {
    if (plugin.can(route)) return route;
  }
  return std::string(core::other_routes) + plugin.name();
}

}  // namespace

void read_services(const Field& list, PluginReader& reader, bool may_use_drive, Config& config) {
  config.policy.usual_services = {{core::search_route, "web-search"}, {core::connectors_route, "mcp-connectors"}};
  // The drive's libraries take longer to load than a sandbox does to start.
  for (const Field& choice : list || !may_use_drive ? list.items(100) : std::vector<Field>(1)) {
    const ConfiguredPlugin service = reader.read(choice, "drive", Service::kind);
    if (!is_dns_label(service.plugin.name())) choice.fail("must be a service whose name is a lower-case DNS label");
    const auto [known, added] = config.services.emplace(route_of(service.plugin), service);
    if (!added) choice.fail("would be at /" + known->first + ", where " + known->second.plugin.name() + " is");
    config.policy.services.insert(known->first);
  }
}

}  // namespace sandmoat::host
