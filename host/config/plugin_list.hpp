#pragma once

#include "core/json.hpp"
#include "host/config/config.hpp"

namespace sandmoat::host {

/// The items of `sandmoat plugins list`: each instance that is in use, and then the other bundled plugins.
Json list_plugins(const Config& config);

}  // namespace sandmoat::host
