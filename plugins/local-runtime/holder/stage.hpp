#pragma once

#include <string>
#include <vector>

#include <sandmoat/descriptors.hpp>

#include "plan.hpp"

namespace sandmoat::local {

using Mounts = std::vector<std::pair<std::string, Fd>>;

/// The guest, from the working folder, and the plan's files, each by its name and as a detached mount.
Mounts open_files(const Plan& plan);

/// The plan's image as a detached mount, if it has one.
Fd open_image(const Plan& plan);

/// Mounts, in the holder's own namespace, all that the container is made from.
void build_stage(const Plan& plan, const Mounts& files, const Fd& image);

/// Mounts the sidecar's root: the guest and its private files, and nothing else. Returns those files, for writing.
std::vector<Fd> build_sidecar_stage();

/// The bubblewrap commands that turn the stage into containers. The sidecar writes to `release` once it is attested.
std::vector<std::string> agent_command(const Plan& plan, const std::vector<Fd>& seccomp_filters);
std::vector<std::string> sidecar_command(const Plan& plan, const std::vector<Fd>& seccomp_filters, int release);

}  // namespace sandmoat::local
