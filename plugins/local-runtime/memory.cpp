#include "memory.hpp"

#include <filesystem>

#include "text.hpp"

namespace sandmoat::local {

std::int64_t MemoryBudget::shared() const { return std::max<std::int64_t>(total - reserved, 0) / MiB * MiB; }

std::int64_t MemoryBudget::most() const { return std::max(shared() - Cgroup::memory_headroom(true), MiB); }

void MemoryBudget::require(std::int64_t memory) const {
  if (memory <= most()) return;
  const std::string whose = cgroup.empty() ? "this machine has " : "the cgroup " + cgroup + " is limited to ";
  throw Error(code::unsupported, "`memory` can be at most " + in_mebibytes(most()) + " here: " + whose +
                                     in_mebibytes(total) + ", and `plugin.local-runtime.reserved_memory` keeps " +
                                     in_mebibytes(reserved) + " of that from the sandboxes");
}

MemoryBudget memory_budget(const CgroupPaths& parent, std::optional<std::int64_t> reserved) {
  MemoryBudget budget{.total = counter("/proc/meminfo", "MemTotal:") * KiB};
  if (budget.total == 0) budget.total = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const auto bound_by = [&](const std::string& cgroup, std::int64_t limit) {
    if (limit > 0 && limit < budget.total) budget = {.total = limit, .cgroup = cgroup};
  };
  if (parent.unified) {
    // The root has no such file, and "max" reads as 0.
    for (std::filesystem::path path = parent.memory; path.has_relative_path(); path = path.parent_path()) {
      bound_by(path, number(contents(path / "memory.max")));
    }
  } else {
    bound_by(parent.memory, counter(parent.memory + "/memory.stat", "hierarchical_memory_limit"));
  }
  budget.reserved = reserved.value_or(std::min(std::clamp(budget.total / 8, 128 * MiB, 2 * GiB), budget.total / 2));
  return budget;
}

}  // namespace sandmoat::local
