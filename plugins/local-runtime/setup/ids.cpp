// An ordinary user needs ids besides their own, so that a sandbox runs as a user who owns nothing on the machine.
#include "../accounts.hpp"
#include "../text.hpp"
#include "step.hpp"

namespace sandmoat::local::setup {
namespace {

constexpr std::int64_t lowest_id = 1'000'000'000;  // Far above the ranges that useradd hands out.
constexpr std::int64_t range_size = 65536;

std::int64_t first_unused_id() {
  std::int64_t first = lowest_id;
  for (const auto& line : fields(contents(subordinate_uids) + "\n" + contents(subordinate_gids), "\n")) {
    const auto parts = fields(line, ":");
    if (parts.size() == 3) first = std::max(first, number(parts[1]) + number(parts[2]));
  }
  return first;
}

}  // namespace

void plan_ids(uid_t uid, Steps& steps) {
  if (uid == 0) return;
  const std::string user = user_name(uid);
  const std::int64_t first = first_unused_id();
  const std::string entry = user + ":" + std::to_string(first) + ":" + std::to_string(range_size) + "\n";
  for (const std::string path : {subordinate_uids, subordinate_gids}) {
    if (subordinate_id(path, uid)) continue;
    // usermod knows only local accounts, while the files take any name.
    const auto append = [path, entry] {
      const std::string before = contents(path);
      write_public_file(path, before.empty() || before.ends_with('\n') ? entry : "\n" + entry, O_APPEND);
    };
    steps.push_back({"give " + user + " the " + std::to_string(range_size) + " ids from " + std::to_string(first) +
                         " for sandboxes, in " + path,
                     append});
  }
}

}  // namespace sandmoat::local::setup
