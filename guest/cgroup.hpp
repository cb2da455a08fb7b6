#pragma once

#include <cstdint>

/// What a container's own cgroup says, in either version. Each is 0 where the sandbox is shown none.
namespace sandmoat::guest::cgroup {

std::uint64_t cpu_milliseconds();
std::uint64_t memory_peak();
std::uint64_t memory_kills();

}  // namespace sandmoat::guest::cgroup
