#pragma once

#include <csignal>

namespace sandmoat::cli {

/// A run passed its deadline, or a command its timeout.
inline constexpr int status_deadline = 124;
/// sandmoat itself failed, or was called wrongly.
inline constexpr int status_failed = 125;
inline constexpr int status_killed = 128 + SIGKILL;

}  // namespace sandmoat::cli
