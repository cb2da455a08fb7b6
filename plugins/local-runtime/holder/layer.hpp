#pragma once

#include <sandmoat/fd.hpp>

#include "plan.hpp"

namespace sandmoat::local {

/// Mounts the container's home folder: the layer itself if the sandbox is to fill it, and otherwise an overlay whose
/// changes go to the volume. `layer` is a copy of the mounts at `Plan::layer`. Returns false, and leaves the home
/// folder as it was, if the volume cannot take an overlay's changes.
bool add_layer(const Plan& plan, const Fd& layer);

}  // namespace sandmoat::local
