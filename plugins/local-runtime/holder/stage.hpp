#pragma once

#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

#include "plan.hpp"

namespace sandmoat::local {

/// Mounts, in the holder's own namespace, all that the container is made from. `guest` is a detached mount.
void build_stage(const Plan& plan, const Fd& guest);

/// The bubblewrap command that turns the stage into the agent's container.
std::vector<std::string> container_command(const Plan& plan, const std::vector<Fd>& seccomp_filters);

}  // namespace sandmoat::local
