#pragma once

#include <sandmoat/runtime.hpp>

#include "api/json.hpp"

/// What a Pod's status means for its sandbox. Nothing here talks to a cluster.
namespace sandmoat::k8s {

/// Every container runs, and it has an IPv4 address.
bool is_running(const Json& pod);
std::string address_of(const Json& pod);

/// Why it will not run, or runs no more. Empty while it may.
std::optional<Loss> trouble_of(const Json& pod, bool deleted = false);
/// The scheduler's words, while it has found no node.
std::string why_unschedulable(const Json& pod);

/// Describes the Pod as a sandbox. The caller fills in its owner, gateway and canary.
Sandbox sandbox_of(const Json& pod);

/// Whether the agent's container has these limits in force.
bool has_limits(const Json& pod, const Resources& resources);
/// The kubelet's words, if it cannot carry out the latest resize.
std::string why_not_resized(const Json& pod);

}  // namespace sandmoat::k8s
