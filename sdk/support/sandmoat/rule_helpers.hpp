#pragma once

#include <arpa/inet.h>

#include <algorithm>

#include <sandmoat/rules.hpp>

/// Helpers for hosts that are already canonical, and for showing rules. Whatever judges a request is in `Matcher`.
namespace sandmoat {

/// Whether a canonical host is an address, and not a name.
inline bool is_address(const std::string& host) {
  in_addr address{};
  return host.starts_with('[') || ::inet_pton(AF_INET, host.c_str(), &address) == 1;
}

/// A canonical host as the system's functions take it.
inline std::string unbracketed(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

/// The code with which a gateway answers and records a request that a policy has refused.
inline constexpr const char* refused_by_policy = "refused_by_policy";

/// Whether `hosts`, which are as in `Grants::inspected`, have this one.
inline bool is_inspected(const Matcher& matcher, const std::vector<HostPort>& hosts, const HostPort& to) {
  return std::ranges::any_of(hosts, [&](const HostPort& named) {
    return (named.port == 0 || named.port == to.port) && matcher.host_matches(named.host, to.host);
  });
}

/// What a `Rule` with `tcp` starts with, where people write or read it.
inline constexpr std::string_view tcp_scheme = "tcp://";

/// A rule's host and port, as people write them.
inline std::string entry_text(const Rule& rule) {
  return std::string(rule.tcp ? tcp_scheme : "") + HostPort{rule.host, rule.port}.text();
}

/// An allow-list as replies and events show it, in the caller's own JSON type.
template <class Json>
Json rules_as(const std::vector<Rule>& rules) {
  Json entries = Json::array();
  for (const Rule& rule : rules) {
    Json& entry = entries.emplace_back();
    entry["host"] = entry_text(rule);
    if (!rule.methods.empty()) entry["methods"] = rule.methods;
    if (!rule.paths.empty()) entry["paths"] = rule.paths;
  }
  return entries;
}

}  // namespace sandmoat
