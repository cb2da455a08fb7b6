#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <sandmoat/runtime.hpp>

#include "cgroups.hpp"
#include "memory.hpp"

namespace sandmoat::local {

inline constexpr const char* no_cgroup = "no-cgroup";
inline constexpr const char* shared_uid = "shared-uid";

/// The first of the machine's ids that a sandbox's users are mapped to.
struct MachineIds {
  std::int64_t uid = 0;
  std::int64_t gid = 0;
  std::int64_t for_builders = 0;  ///< How many more follow those, for the users within an image that is being built.
};

/// What this machine can give a sandbox, and what it lacks.
struct Machine {
  std::string bubblewrap;
  std::optional<CgroupPaths> cgroup;  ///< Empty under `no-cgroup`.
  std::optional<MachineIds> ids;      ///< Empty under `shared-uid`.
  std::string newuidmap;              ///< Both empty for root, which writes the maps itself.
  std::string newgidmap;
  MemoryBudget memory;
  std::vector<std::string> degraded;
  std::vector<Finding> findings;

  /// `findings`, with the checks that would slow down every run.
  [[nodiscard]] std::vector<Finding> diagnose() const;
};

/// Throws `unsupported`, with the cause, unless a sandbox on this machine can build an image.
void require_builder(const Machine& machine);

/// Throws with every failed finding.
void require_none_failed(const std::vector<Finding>& findings);

/// The budget in the cgroup that this process is in now.
MemoryBudget current_memory_budget(const Settings& settings);

Machine inspect_machine(const Host& host, const Settings& settings);

/// What to do where AppArmor restricts user namespaces.
std::string apparmor_advice(const Host& host);

/// Likely causes, for a holder that could not make its namespaces.
std::string namespace_advice(const Host& host);

}  // namespace sandmoat::local
