#pragma once

#include "cli/client.hpp"
#include "cli/signals.hpp"

namespace sandmoat::cli {

/// Starts `request` as a foreground process of a run, joins it to this program's streams and signals, and returns
/// its record once it has exited and all of its output has been written.
Json attach(const Client& client, const std::string& run, Json request, const StreamOptions& options,
            Interruption& interruption);

/// Does `attach` in a run that is already there, reports how the process ended, and returns the exit status.
int attach_to_living_run(const ConnectionOptions& connection, const std::string& run, const Json& request,
                         const StreamOptions& options);

}  // namespace sandmoat::cli
