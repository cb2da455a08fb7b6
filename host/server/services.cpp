#include "host/server/services.hpp"

#include <sandmoat/grants.hpp>

#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

core::Services make_services(const Config& config, Host& host) {
  core::Services services;
  for (const auto& [route, service] : config.services) services[route] = service.create<Service>(host);
  return services;
}

bool is_shell_variable(const std::string& name) {
  return !name.empty() && (name.front() < '0' || name.front() > '9') &&
         lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

struct ClaimedVariable {
  std::string service;
  std::string value;
};

// Checks the variables of a grant with the default values, and adds them to those of the other services. Two services
// may share a variable only if they agree on its value, since a run that has both gets just one.
void claim_variables(const std::string& route, const GrantDeclaration& declared,
                     std::map<std::string, ClaimedVariable>& claimed) {
  if (!declared.variables) return;
  ServiceGrant grant{route};
  for (const GrantParameter& parameter : declared.parameters) grant.parameters[parameter.name] = default_of(parameter);
  for (const auto& [name, value] : declared.variables(grant, "http://gateway.invalid/" + route)) {
    if (!is_shell_variable(name)) {
      throw Error(code::invalid, "its grant's variable " + quote(name) +
                                     " must be named with letters, digits and underscores, and not start with a digit");
    }
    const ClaimedVariable& first = claimed.try_emplace(name, ClaimedVariable{service_name(route), value}).first->second;
    if (first.value != value) {
      throw Error(code::invalid, "its grant sets the variable " + name + ", and so does that of " + first.service);
    }
  }
}

}  // namespace

RunningServices::RunningServices(const Config& config, Host& host)
    : network_(config.network), services_(make_services(config, host)) {
  for (const auto& [route, service] : services_) service->start(*this);
}

HttpResponse RunningServices::send(const Url& server, const HttpRequest& request, Duration timeout) {
  std::unique_lock lock(mutex_);
  if (!client_) client_ = load_module<HttpModule>().outbound(network_);
  lock.unlock();
  return client_->send(server, request, timeout);
}

void take_declarations(const core::Services& services, const std::string& file, core::Policy& policy) {
  policy.services.clear();
  std::map<std::string, ClaimedVariable> variables;
  for (const auto& [route, service] : services) {
    try {
      check_declaration(policy.services[route] = service->declare_grant());
      claim_variables(route, policy.services.at(route), variables);
    } catch (const std::exception& error) {
      throw Error(code::invalid, "the service " + service_name(route) + " cannot be used: " + error.what());
    }
  }
  for (auto& [id, project] : policy.projects) {
    try {
      core::fit_service_bounds(project, policy);
    } catch (const Error& error) {
      throw Error(error.code(), file + ": `projects." + id + "`: " + error.what());
    }
  }
}

void check_services(Config& config, Host& host) {
  take_declarations(make_services(config, host), config.file, config.policy);
}

}  // namespace sandmoat::host
