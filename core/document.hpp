#pragma once

#include <algorithm>
#include <optional>

#include <sandmoat/grants.hpp>
#include <sandmoat/types.hpp>

#include "core/json.hpp"
#include "core/policy.hpp"

/// The JSON in which records are stored. Its names are part of the store's format: add to them, never rename one.
/// A member that a document lacks keeps its default, and one that this release does not know is ignored.
namespace sandmoat::core::document {

/// Specialised for each struct as `static void of(auto& value, auto&& member)`, calling `member(name, value.x)`.
template <class T>
struct Members;

/// Specialised for each enum with `all`, the names of its values in order. An unknown name leaves the default.
template <class T>
struct Names;

template <>
struct Members<Limits> {
  static void of(auto& limits, const auto& member) {
    member("cpu_millis", limits.cpu_millis);
    member("memory", limits.memory);
    member("disk", limits.disk);
    member("pids", limits.pids);
    member("deadline_ms", limits.deadline);
  }
};

template <>
struct Members<Rule> {
  static void of(auto& rule, const auto& member) {
    member("host", rule.host);
    member("port", rule.port);
    member("methods", rule.methods);
    member("paths", rule.paths);
    member("tcp", rule.tcp);
  }
};

template <>
struct Members<HostPort> {
  static void of(auto& to, const auto& member) {
    member("host", to.host);
    member("port", to.port);
  }
};

/// Upstreams are not stored. Each replica takes them from its configuration.
template <>
struct Members<ServiceGrant> {
  static void of(auto& grant, const auto& member) {
    member("route", grant.route);
    member("parameters", grant.parameters);
  }
};

GrantValues read_grant_values(const Json& stored);

/// The first format has a member for each bundled service. These add what those members say, if they are there.
void read_first_format(const Json& stored_run, ServiceGrants& grants);
void read_first_format(const Json& stored_project, Project& project);
/// These move whatever those members can say out of `grants` and `quota.services`, so that release 0.1.0 sees it.
void write_first_format(const ServiceGrants& grants, Json& stored_run);
void write_first_format(const Project& project, Json& stored_project);

template <class T>
concept Described = requires { sizeof(Members<T>); };

template <class T>
concept Named = requires { sizeof(Names<T>); };

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
concept ListOfDescribed = std::same_as<T, std::vector<typename T::value_type>> && Described<typename T::value_type>;

template <class T>
Json write(const T& value) {
  if constexpr (is_optional<T>) {
    return value ? write(*value) : Json();
  } else if constexpr (std::is_same_v<T, Duration>) {
    return value.count();
  } else if constexpr (std::is_same_v<T, Time>) {
    return value.time_since_epoch().count();
  } else if constexpr (Named<T>) {
    return Names<T>::all.at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<T, GrantValues>) {
    return values_as<Json>(value);
  } else if constexpr (Described<T>) {
    Json object = Json::object();
    Members<T>::of(value, [&](const char* name, const auto& member) { object[name] = write(member); });
    return object;
  } else if constexpr (ListOfDescribed<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else {
    return value;
  }
}

template <class T>
void read(const Json& stored, T& value) {
  if constexpr (is_optional<T>) {
    if (!stored.is_null()) read(stored, value.emplace());
  } else if constexpr (std::is_same_v<T, Duration> || std::is_same_v<T, Time>) {
    value = T(Duration(stored.get<std::int64_t>()));
  } else if constexpr (Named<T>) {
    const auto found = std::ranges::find(Names<T>::all, stored.get<std::string>());
    if (found != Names<T>::all.end()) value = static_cast<T>(found - Names<T>::all.begin());
  } else if constexpr (std::is_same_v<T, GrantValues>) {
    value = read_grant_values(stored);
  } else if constexpr (Described<T>) {
    Members<T>::of(value, [&](const char* name, auto& member) {
      if (const auto found = stored.find(name); found != stored.end()) read(*found, member);
    });
  } else if constexpr (ListOfDescribed<T>) {
    for (const Json& item : stored) read(item, value.emplace_back());
  } else {
    stored.get_to(value);
  }
}

}  // namespace sandmoat::core::document
