#pragma once

#include "host/config/plugins.hpp"

namespace sandmoat::host {

/// Loads the plugins of `plugins.services`, and gives each its route. Without that list, it loads the drive if a
/// template grants it or `may_use_drive` says that a run might ask for it.
void read_services(const Field& root, PluginReader& reader, bool may_use_drive, Config& config);

}  // namespace sandmoat::host
