#pragma once

#include <algorithm>

#include <sandmoat/service.hpp>

/// Reading the grants of services, and checking values against what a service declares.
namespace sandmoat {

/// The grant for a route among `ServiceGrants`, or null.
auto* find_grant(auto& grants, std::string_view route) {
  const auto found = std::ranges::find(grants, route, &ServiceGrant::route);
  return found == grants.end() ? nullptr : &*found;
}

/// For a reader that does not know the declaration: `fallback` unless there is a grant with such a value.
template <class T>
T parameter_or(const ServiceGrant* grant, const std::string& name, T fallback) {
  if (grant == nullptr || !grant->parameters.contains(name)) return fallback;
  const T* value = std::get_if<T>(&grant->parameters.at(name));
  return value != nullptr ? *value : fallback;
}

/// The values as an object of the caller's own JSON type.
template <class Json>
Json values_as(const GrantValues& values) {
  Json object = Json::object();
  for (const auto& entry : values) std::visit([&](const auto& value) { object[entry.first] = value; }, entry.second);
  return object;
}

/// What comes before every route but the few short ones that the host keeps for the bundled kinds of service.
inline constexpr std::string_view services_prefix = "services/";

/// The name by which people know the service at a route.
std::string service_name(std::string_view route);

/// Splits an entry `NAME:PART`. The part is empty for `NAME` alone.
std::pair<std::string, std::string> name_and_part(const std::string& entry);

GrantValue default_of(const GrantParameter& parameter);

/// `value` in the parameter's type, or nothing if it does not fit. Text may stand for a number, for true or false, or
/// for a list of one, since a command line has nothing else.
std::optional<GrantValue> typed_for(const GrantParameter& parameter, const GrantValue& value);

/// What `typed_for` takes, such as "a whole number from 1 to 9".
std::string expected_for(const GrantParameter& parameter);

/// Throws, naming the fault, unless the declaration keeps the rules of <sandmoat/service.hpp>.
void check_declaration(const GrantDeclaration& declaration);

}  // namespace sandmoat
