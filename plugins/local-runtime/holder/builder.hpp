#pragma once

#include <sys/types.h>

#include "plan.hpp"

/// A sandbox that builds an image has a user namespace in which its own user is root, and in which there are other
/// users, since packages give files to them. All of them are ids of the machine that own nothing else. The namespace
/// lies within the holder's, so its root has no say over the sandbox's network, cgroups or mounts.
namespace sandmoat::local {

/// For the process that is about to become the container, as the agent's user. It stops until `map_builder_users`.
void enter_builder_namespace();
/// For its parent.
void map_builder_users(const Plan& plan, pid_t child);

}  // namespace sandmoat::local
