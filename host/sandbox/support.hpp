#pragma once

#include <string>
#include <string_view>

#include <sandmoat/egress.hpp>

/// The files and variables that make ordinary tools in a sandbox use the gateway, and trust it.
namespace sandmoat::host {

/// The certificates in a PEM text, without whatever else it holds, such as a key.
std::string certificates_in(std::string_view pem);

/// Makes the folder for `SandboxSpec::support` unless it is there already, and returns its path. Sandboxes then trust
/// `authorities` beside the system's.
std::string prepare_support(const std::string& state_dir, const std::string& authorities);

/// Adds the variables for the gateway at `gateway`, which is an address and a port. Those that `env` has stay.
void point_at_gateway(Environment& env, const std::string& gateway, const Grants& grants);

}  // namespace sandmoat::host
