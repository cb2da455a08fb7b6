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

struct IdRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The user's range in one of those files, if they have one that is large enough for a sandbox.
std::optional<IdRange> subordinate_id(const std::string& path, std::int64_t uid);

}  // namespace sandmoat::local
