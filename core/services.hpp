#pragma once

#include <map>
#include <memory>

#include <sandmoat/service.hpp>

#include "core/policy.hpp"

namespace sandmoat::core {

/// The routes of the services that have a grant of their own. Each is also the capability that puts a plugin there.
inline constexpr const char* drive_route = "drive";
inline constexpr const char* search_route = "search";
inline constexpr const char* connectors_route = "connectors";
/// Any other is at this and its name.
inline constexpr std::string_view other_routes = "services/";

/// The running services, by their routes.
using Services = std::map<std::string, std::unique_ptr<Service>>;

/// Throws, naming the grant, unless the project's runs may have it and this host can give it.
void require_servable(const ServiceRequest& wanted, const Project& project, const Policy& policy);

/// With the connectors as they are now. One that has left the configuration is left out.
ServiceGrants service_grants(const ServiceRequest& granted, const Policy& policy);

bool has_route(const ServiceGrants& grants, const std::string& route);

/// "none", "read" or "write".
DriveGrant::Access access_named(std::string_view name);
/// As a request gives it, such as "write:reports".
std::string text_of(const DriveGrant& grant);

}  // namespace sandmoat::core
