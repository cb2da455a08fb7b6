#pragma once

#include <stop_token>

#include "host/async/body.hpp"
#include "host/control/sandbox_handle.hpp"

namespace sandmoat::host {

/// Connects to a port on the sandbox's loopback address. No byte passes before that is recorded.
std::unique_ptr<Duplex> connect_to_port(const WorkingSandbox& sandbox, std::uint16_t port, const std::stop_token& stop);

}  // namespace sandmoat::host
