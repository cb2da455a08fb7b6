#pragma once

#include <string>
#include <vector>

#include <sandmoat/descriptors.hpp>

#include "folders.hpp"
#include "plan.hpp"

namespace sandmoat::local {

using Mounts = std::vector<std::pair<std::string, Fd>>;

/// What a container is made from that the holder cannot reach once it has changed its user and mounted the stage. The
/// descriptors are detached mounts.
struct Sources {
  Mounts files;  ///< The guest and the plan's files, by name.
  Mounts sys;    ///< By their paths in the container.
  Fd image;      ///< Either this or `etc`.
  Fd etc;
  Fd layer;                ///< Empty if there is none.
  Fd volume;               ///< Empty for one in memory.
  std::string open_parts;  ///< The text of that list.
  Folders folders;         ///< Overlays, which can be made only once the holder's ids are mapped.
};

/// The guest comes from the working folder.
Sources open_sources(const Plan& plan);

/// Mounts, in the holder's own namespace, all that the container is made from. Returns whether that includes
/// the plan's layer.
[[nodiscard]] bool build_stage(const Plan& plan, const Sources& sources);

/// Mounts the sidecar's root: the guest and its private files, and nothing else. Returns those files, for writing.
std::vector<Fd> build_sidecar_stage();

/// The bubblewrap commands that turn the stage into containers. The sidecar writes to `release` once it is attested.
std::vector<std::string> agent_command(const Plan& plan, const std::vector<Fd>& seccomp_filters);
std::vector<std::string> sidecar_command(const Plan& plan, const std::vector<Fd>& seccomp_filters, int release);

}  // namespace sandmoat::local
