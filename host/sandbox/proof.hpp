#pragma once

#include <sandmoat/runtime.hpp>

#include "host/sandbox/guest_client.hpp"

/// What comes before any code runs in a sandbox on a shared network.
namespace sandmoat::host {

/// Returns true once the guest reaches the gateway and not the canary. If it goes on reaching both, this throws, or
/// returns false where the operator has accepted that.
bool prove_confined(GuestClient& guest, const Sandbox& sandbox, const Host& host, const std::stop_token& stop);

}  // namespace sandmoat::host
