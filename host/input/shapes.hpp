#pragma once

#include "core/admission.hpp"
#include "host/input/field.hpp"
#include "host/input/grants.hpp"

/// The shapes that the configuration file, the API and the flags have in common.
namespace sandmoat::host {

/// The kernel's own limit on one argument or variable.
inline constexpr std::size_t max_argument = 128 * KiB - 1;
/// The most that a quota or a budget can be.
inline constexpr std::int64_t max_count = std::int64_t{1} << 50U;
inline constexpr std::int64_t largest_size = 1024 * 1024 * GiB;

/// Reads `cpu`, `memory`, `disk`, `pids` and `deadline`, each under `prefix`. The caller checks for other keys.
core::Limits read_limits(const Field& table, const std::string& prefix = "");

Environment read_env(const Field& table);
Labels read_labels(const Field& table);
core::ToolPolicy read_tools(const Field& table);
std::vector<std::string> read_names(const Field& list);

/// Lays `quota` and `ceiling` over the project, key by key. Null clears a key. `services` names those that
/// are configured.
void read_project(const Field& table, const std::vector<std::string>& services, core::Project& project);

}  // namespace sandmoat::host
