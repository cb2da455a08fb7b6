#pragma once

#include "core/json.hpp"
#include "host/control/events.hpp"
#include "host/control/server_events.hpp"

namespace sandmoat::host {

/// The event's `data`, as it is stored and shown.
Json data_of(const WorkEvent& event);
Json data_of(const ReloadReport& report);

}  // namespace sandmoat::host
