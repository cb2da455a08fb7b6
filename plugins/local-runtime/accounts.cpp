#include "accounts.hpp"

#include <pwd.h>

#include "holder/plan.hpp"
#include "text.hpp"

namespace sandmoat::local {

std::optional<std::string> account_of(std::int64_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(static_cast<uid_t>(uid), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional<std::string>(entry.pw_name) : std::nullopt;
}

std::string user_name(std::int64_t uid) { return account_of(uid).value_or(std::to_string(uid)); }

std::optional<IdRange> subordinate_id(const std::string& path, std::int64_t uid) {
  const std::string user = user_name(uid);
  for (const auto& line : fields(contents(path), "\n")) {
    const auto parts = fields(line, ":");
    if (parts.size() == 3 && (parts[0] == user || parts[0] == std::to_string(uid)) && number(parts[2]) >= id_count) {
      return IdRange{number(parts[1]), number(parts[2])};
    }
  }
  return std::nullopt;
}

}  // namespace sandmoat::local
