#pragma once

#include "host/config/config.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

/// Reads the table `[storage]`, which says where snapshots and the results of runs are kept.
void read_storage(const Field& table, const Field& runs, Config& config);

}  // namespace sandmoat::host
