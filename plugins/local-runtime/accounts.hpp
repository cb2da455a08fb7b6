#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// The machine's users, and the further ids that they may give to sandboxes.
namespace sandmoat::local {

inline constexpr const char* subordinate_uids = "/etc/subuid";
inline constexpr const char* subordinate_gids = "/etc/subgid";

/// The name of the account with this id, if there is one.
std::optional<std::string> account_of(std::int64_t uid);

/// That name, or else the id as text. The two files above take either.
std::string user_name(std::int64_t uid);

/// The first id of the user's range in one of those files, if they have a range that is large enough for a sandbox.
std::optional<std::int64_t> subordinate_id(const std::string& path, std::int64_t uid);

}  // namespace sandmoat::local
