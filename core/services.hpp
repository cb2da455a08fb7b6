#pragma once

#include <map>
#include <memory>

#include <sandmoat/service.hpp>

#include "core/policy.hpp"

/// The grants that services declare: who may have one, and what its service is then told.
namespace sandmoat::core {

/// The running services, by their routes.
using Services = std::map<std::string, std::unique_ptr<Service>>;

/// The route that one of the gateway's own paths leads to, whether or not a service is there. Empty for any other.
std::string route_at(const std::string& path, const Policy& policy);

/// Null unless the configuration has it.
const Upstream* find_upstream(const Policy& policy, const std::string& route, const std::string& name);

/// The grant with a value for every parameter. Throws, naming the cause, unless it fits what its service declares and
/// is within the project's ceiling.
ServiceGrant admit_service(const ServiceGrant& wanted, const Project& project, const Policy& policy);

/// Admits each of `wanted`, and adds the template's grants for the other services.
ServiceGrants admit_services(const ServiceGrants& wanted, const ServiceGrants& of_template, const Project& project,
                             const Policy& policy);

/// Gives the values in the project's ceiling the types that this host's services declare. Throws if they or its quotas
/// do not fit. Those of a service that this host does not have are checked when a run asks for that service.
void fit_service_bounds(Project& project, const Policy& policy);

/// A run's grants for the gateway and the harness, which learn only the names and operations of upstreams.
ServiceGrants without_secrets(const ServiceGrants& granted, const Policy& policy);

/// What the services want set in a sandbox that has these grants, and finds the gateway at `gateway_url`.
Environment service_variables(const ServiceGrants& granted, const std::string& gateway_url, const Policy& policy);

/// Has a service answer for a caller who holds `grant`. `run` is empty for a key at the API. Throws `unavailable` if
/// this host has no such service, or the grant no longer fits its declaration.
HttpResponse call_service(const Services& services, const Policy& policy, const Project& project,
                          const std::string& run, const ServiceGrant& grant, const HttpRequest& request,
                          const Recorder& record);

}  // namespace sandmoat::core
