#pragma once

#include <sandmoat/rule_helpers.hpp>
#include <sandmoat/rules.hpp>

/// The matching of hosts and paths. It exists only here: plugins reach it through `Matcher`, which documents it.
namespace sandmoat::core {

inline constexpr std::size_t max_entries = 1000;  ///< Of one allow-list.
inline constexpr std::size_t max_path_pattern = 255;
inline constexpr std::size_t max_judged_path = 4096;

std::optional<std::string> canonical_host(std::string_view text);
std::optional<HostPort> parse_host_port(std::string_view text);
bool host_matches(std::string_view pattern, std::string_view host);
std::optional<std::string> plain_path(std::string_view path);
bool path_matches(std::string_view pattern, std::string_view path);

bool covers(const Rule& rule, const HostPort& to);
bool is_narrowed(const Rule& rule);
bool permits_method(const Rule& rule, std::string_view method);
bool permits_path(const Rule& rule, std::string_view path);
bool permits(const Rule& rule, const HostPort& to, std::string_view method, std::string_view path);

/// These functions, as plugins get them.
const Matcher& matcher();

}  // namespace sandmoat::core
