#pragma once

#include <sandmoat/store.hpp>

#include "core/policy.hpp"

namespace sandmoat::core {

inline constexpr std::chrono::days usual_retention{30};

/// Tells the store the retention that `policy` names, if it names one that counts. Returns the retention in force.
Duration settle_retention(Store& store, const Policy& policy);

/// Deletes the records that have outlived their retention, unless this host is not one that prunes.
void prune_records(Store& store, const Policy& policy, Time now);

}  // namespace sandmoat::core
