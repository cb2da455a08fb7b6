#pragma once

#include "plan.hpp"

namespace sandmoat::local {

/// Guards a volume that is a plain folder, on which the kernel puts no limit.
///
/// The host sends the holder's pidfd to `control_fd`. From then on, the guard measures the folder. If that has passed
/// the plan's limits, or the machine's disk is nearly full, it sends the cause and kills the holder. After that, or
/// when the socket closes, it removes the folder. So both work while the host is suspended or dead.
///
/// It runs outside the sandbox and its cgroup, in a user namespace with the same ids. That lets it read and remove the
/// sandbox's files, whatever their modes.
void guard_volume(const Plan& plan);

}  // namespace sandmoat::local
