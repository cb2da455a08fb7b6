#pragma once

#include <sandmoat/runtime.hpp>

#include "core/catalogue.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

/// Reads a template's `runtime_class`, `node_selector`, `tolerations` and `pull_secrets`.
Placement read_placement(const Field& table, const core::LoadedPlugin& runtime);

}  // namespace sandmoat::host
