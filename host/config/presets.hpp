#pragma once

#include "host/input/field.hpp"

/// A preset is a ready-made `[plugin.NAME]` table, in the file `presets/NAME.toml` of the installation.
namespace sandmoat::host {

/// Absent if there is no preset of that name.
Field find_preset(const std::string& name);

}  // namespace sandmoat::host
