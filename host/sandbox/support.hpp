#pragma once

#include <string>
#include <string_view>

#include <sandmoat/harness.hpp>
#include <sandmoat/runtime.hpp>

#include "core/policy.hpp"
#include "host/sandbox/guest_client.hpp"
#include "protocol/wire/protocol.hpp"

/// The files and variables that make ordinary tools in a sandbox use the gateway, and trust it.
namespace sandmoat::host {

/// The folder's name among `SandboxSpec::files`.
inline constexpr const char* support_name = "support";

/// Makes the folder unless it is there already, and returns its path. Sandboxes then trust
/// `authorities` beside the system's.
std::string prepare_support(const std::string& state_dir, const std::string& authorities);

/// Chromium takes further CAs only from a list of databases in the home folder. This writes that list.
void show_authorities_to_chromium(GuestClient& guest);

ModelRoute route_to(const Model& model, const std::string& gateway);

/// Where the agent's code finds the gateway.
std::string gateway_url(const Sandbox& sandbox);

/// `env`, over the variables that the granted services declare.
Environment with_service_variables(Environment env, const Sandbox& sandbox, const Grants& grants,
                                   const core::Policy& policy);

/// `sandbox`, with `folders` at the start of its image's PATH.
Sandbox with_search_path(Sandbox sandbox, const std::vector<std::string>& folders);

/// What a guest is told: `env`, over the gateway's variables, over the image's.
wire::Configure settings_for(const Sandbox& sandbox, Environment env, const std::string& key, const Grants& grants);

}  // namespace sandmoat::host
