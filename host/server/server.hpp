#pragma once

#include <functional>

#include "host/config/config.hpp"
#include "host/prepare/build_inputs.hpp"

namespace sandmoat::host {

/// What an operator can tell a running server to do.
enum class ServerCommand : std::uint8_t { reload, stop };

/// Runs a server until it is told to stop. `next_command` blocks until there is one.
/// With `drain_timeout`, it drains before it stops.
void run_server(const Overrides& overrides, std::optional<Duration> drain_timeout, const FolderReader& read_folder,
                const std::function<ServerCommand()>& next_command);

}  // namespace sandmoat::host
