#pragma once

#include "core/policy.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

/// Reads the keys of a template that say how it is prepared. `mounts` are the template's.
core::Setup read_setup(const Field& table, std::vector<Mount> mounts);

}  // namespace sandmoat::host
