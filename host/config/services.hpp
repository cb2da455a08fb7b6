#pragma once

#include "host/config/plugins.hpp"

namespace sandmoat::host {

/// Loads the plugins of `plugins.services`, and gives each its route.
void read_services(const Field& list, PluginReader& reader, bool may_use_drive, Config& config);

}  // namespace sandmoat::host
