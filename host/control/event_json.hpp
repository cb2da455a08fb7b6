#pragma once

#include "core/json.hpp"
#include "host/control/events.hpp"

namespace sandmoat::host {

/// The event's `data`, as it is stored and shown.
Json data_of(const WorkEvent& event);

}  // namespace sandmoat::host
