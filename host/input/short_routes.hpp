#pragma once

#include <sandmoat/service.hpp>

/// The services that have a route of their own, and not `services/NAME`.
namespace sandmoat::host {

/// Each is also the capability that puts a plugin there.
inline constexpr const char* drive_route = "drive";
inline constexpr const char* search_route = "search";
inline constexpr const char* connectors_route = "connectors";

/// For the whole drive, or for as much of it as a ceiling then permits.
ServiceGrant drive_grant(bool may_write);

}  // namespace sandmoat::host
