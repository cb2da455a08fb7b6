#pragma once

#include "api/json.hpp"
#include "options.hpp"

/// NetworkPolicies: ours, and the judging of others. Nothing here talks to a cluster.
namespace sandmoat::k8s {

/// Selects every Pod of a project's namespace, admits only the hosts, and lets out only to their gateway and broker.
/// `address` is `Options::address`, looked up.
Json network_policy(const Options& options, const std::string& address);

/// Whether `other`, in the same namespace, permits anything that `ours` does not. Policies add up.
bool opens_more(const Json& other, const Json& ours);

/// Whether a policy in the hosts' namespace has a rule that admits the gateway's port and not the canary's. The canary
/// would then be silent for a sandbox even if nothing held that sandbox in.
bool hides_canary(const Json& policy, const Options& options);

}  // namespace sandmoat::k8s
