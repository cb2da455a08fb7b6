#include "host/config/services.hpp"

#include <sandmoat/grants.hpp>

#include "host/input/grants.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// A capability puts a plugin at its short route, and a wrapper where its inner plugin would be. A named instance is an
// ordinary service, so that one library can be configured several times.
std::string route_of(const ConfiguredPlugin& service) {
  if (!service.layers().back()->plugin.is_named_instance()) {
    for (const auto& [route, wording] : short_routes()) {
      if (service.plugin.can(route)) return route;
    }
  }
  return std::string(services_prefix) + service.plugin.name();
}

bool a_template_grants_the_drive(const Field& templates) {
  return std::ranges::any_of(templates.named_members(1000), [](const Field& table) {
    const ServiceGrants grants = read_service_request(table);
    return find_grant(grants, drive_route) != nullptr;
  });
}

}  // namespace

void read_services(const Field& root, PluginReader& reader, bool may_use_drive, Config& config) {
  config.policy.short_routes = short_routes();
  const Field list = root["plugins"]["services"];
  std::vector<Field> choices = list.items(100);
  // The drive's libraries take longer to load than a sandbox does to start, so it is loaded only if it may be used.
  if (!list && (may_use_drive || a_template_grants_the_drive(root["templates"]))) choices.emplace_back();
  for (const Field& choice : choices) {
    const ConfiguredPlugin service = reader.read(choice, "drive", Service::kind);
    if (!is_dns_label(service.plugin.name())) choice.fail("must be a service whose name is a lower-case DNS label");
    const auto [known, added] = config.services.emplace(route_of(service), service);
    if (!added) choice.fail("would be at /" + known->first + ", where " + known->second.plugin.name() + " is");
  }
}

}  // namespace sandmoat::host
