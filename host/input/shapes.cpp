#include "host/input/shapes.hpp"

namespace sandmoat::host {
namespace {

constexpr std::int64_t largest_size = 1024 * 1024 * GiB;
constexpr std::size_t max_environment = 512 * KiB;

}  // namespace

core::Limits read_limits(const Field& table, const std::string& prefix) {
  return {.cpu_millis = table[prefix + "cpu"].cpu(),
          .memory = table[prefix + "memory"].size(8 * MiB, largest_size),
          .disk = table[prefix + "disk"].size(1 * MiB, largest_size),
          .pids = table[prefix + "pids"].integer(1, 1'000'000),
          .deadline = table[prefix + "deadline"].duration(Duration(100), core::longest_life)};
}

Environment read_env(const Field& table) {
  Environment env;
  std::size_t total = 0;
  for (const Field& variable : table.members(1000)) {
    const std::string& name = variable.key();
    if (name.empty() || name.size() > 256 || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      variable.fail("must have a name of 1 to 256 bytes, without '='");
    }
    env[name] = variable.required(variable.text(max_argument - name.size() - 1));
    total += name.size() + env[name].size();
  }
  if (total > max_environment) table.fail("is larger than 512KiB in all", code::too_large);
  return env;
}

Labels read_labels(const Field& table) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  Labels labels;
  for (const Field& label : table.members(64)) {
    const std::string& name = label.key();
    if (name.empty() || name.size() > 128 || name.find_first_not_of(allowed) != std::string::npos) {
      label.fail("must have a name of 1 to 128 letters, digits and '-_./'");
    }
    labels[name] = label.required(label.text(1024));
  }
  return labels;
}

void refuse_grant(const Field& grant) {
  if (grant.is_blank()) return;
  grant.fail("cannot be granted: this sandmoat has no gateway, so a sandbox reaches nothing outside",
             code::unsupported);
}

}  // namespace sandmoat::host
