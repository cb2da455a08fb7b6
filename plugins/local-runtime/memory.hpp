#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cgroups.hpp"

namespace sandmoat::local {

/// How the memory that there is gets divided between the sandboxes and everything else.
struct MemoryBudget {
  std::int64_t total = 0;
  std::string cgroup;  ///< The one whose limit `total` is. Empty if that is the machine's memory.
  std::int64_t reserved = 0;

  /// What all sandboxes may have together.
  [[nodiscard]] std::int64_t shared() const;
  /// The largest `memory` of one run.
  [[nodiscard]] std::int64_t most() const;
  /// Throws `unsupported` if `memory` is more than that.
  void require(std::int64_t memory) const;
};

/// The budget of sandboxes beneath `parent`. It only reads. `reserved` is the operator's setting.
MemoryBudget memory_budget(const CgroupPaths& parent, std::optional<std::int64_t> reserved);

}  // namespace sandmoat::local
