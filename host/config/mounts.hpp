#pragma once

#include <string>
#include <vector>

#include "host/config/config.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

inline constexpr std::size_t max_mounts = 64;

/// Reads one PATH[:DEST] into a template's `mounts`. `config` must have its file, its state folder and its runtime.
/// The folder need not exist yet: if it is missing, only the runs of that template fail.
void add_mount(const Field& field, const Config& config, std::vector<Mount>& mounts);

/// Reads a template's `path`, which holds folders in the sandbox.
std::vector<std::string> read_search_path(const Field& table);

}  // namespace sandmoat::host
