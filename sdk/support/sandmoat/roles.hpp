#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include <sandmoat/auth.hpp>

/// The names of roles, as people write them.
namespace sandmoat {

inline constexpr std::array<std::string_view, 4> role_names{"metrics", "viewer", "member", "admin"};

inline std::string role_name(AccessRole role) { return std::string(role_names.at(static_cast<std::size_t>(role))); }

inline std::optional<AccessRole> role_named(std::string_view name) {
  const auto* found = std::ranges::find(role_names, name);
  if (found == role_names.end()) return std::nullopt;
  return static_cast<AccessRole>(found - role_names.begin());
}

/// Whether the role holds in some projects, and not for the whole server.
constexpr bool is_project_role(AccessRole role) { return role == AccessRole::viewer || role == AccessRole::member; }

}  // namespace sandmoat
