#pragma once

#include "core/json.hpp"
#include "core/policy.hpp"
#include "host/input/field.hpp"
#include "host/input/short_routes.hpp"

/// How people spell the grants of services. `grants` is the general spelling. The drive, web search and connectors
/// also have short routes and keys of their own, which are known here and not in the core.
namespace sandmoat::host {

/// For `Policy::short_routes`.
const std::map<std::string, core::GrantWording>& short_routes();

/// The route of the service that people call `name`.
std::string route_named(const std::string& name);

/// Reads `drive`, `connectors`, `search`, `services` and `grants`, of a run or a template.
ServiceGrants read_service_request(const Field& table);

/// Lays the same keys of a ceiling over `bounds`, parameter by parameter. `grants` can add only a service that is among
/// `configured` or has a short key.
void read_service_ceiling(const Field& ceiling, const std::vector<std::string>& configured, ServiceGrants& bounds);

/// Lays `drive` and `services` of a project's `quota` over `quotas`.
void read_service_quotas(const Field& quota, std::map<std::string, std::int64_t>& quotas);

/// Adds the text of one flag to the value of a grant's parameter, which is null at first. One text is left whole, since
/// only the server knows whether its commas part a list. Several make a list.
void add_parameter_text(Json& value, const std::string& text);

/// Adds one `--service NAME` or `--service NAME:KEY=VALUE` to a request for a run. A repeated KEY makes a list.
void add_service_flag(Json& request, const std::string& flag);

enum class GrantHolder : std::uint8_t { run, ceiling };

/// The five keys as a reply has them. `grants` has only the grants that the other four cannot show in full.
Json spell_grants(const ServiceGrants& grants, GrantHolder holder);

/// The two keys of a project's `quota`.
Json spell_quotas(const std::map<std::string, std::int64_t>& quotas);

}  // namespace sandmoat::host
