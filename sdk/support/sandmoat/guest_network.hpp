#pragma once

#include <cstdint>

/// What a runtime and the guest agree on, so that programs reach the outside without proxy settings. The guest's
/// resolver gives each name an address of its own, and the guest passes connections to that address on to the gateway.
namespace sandmoat {

/// The sandbox's /etc/resolv.conf must name this address, and its user must be free to listen on port 53.
inline constexpr const char* resolver_address = "127.0.0.53";

/// 28.0.0.0/8, where names have their addresses if the runtime redirects every connection to it to one listener. No
/// packet leaves the sandbox, so the range's real owner does not matter. A reserved range would not do, because
/// programs that guard against server-side request forgery refuse those.
inline constexpr std::uint32_t redirected_network = 28U << 24U;

}  // namespace sandmoat
