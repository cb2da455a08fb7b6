#include "host/server/services.hpp"

#include <sandmoat/grants.hpp>

#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {
namespace {

core::Services make_services(const Config& config, Host& host) {
  core::Services services;
  for (const auto& [route, service] : config.services) services[route] = service.create<Service>(host);
  return services;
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
  for (const auto& [route, service] : services) {
    try {
      check_declaration(policy.services[route] = service->declare_grant());
    } catch (const std::exception& error) {
      throw Error(code::invalid, "the service " + service_name(route) + " cannot be used: " + error.what());
    }
  }
  for (const auto& [id, project] : policy.projects) {
    try {
      core::check_service_bounds(project, policy);
    } catch (const Error& error) {
      throw Error(error.code(), file + ": `projects." + id + "`: " + error.what());
    }
  }
}

void check_services(Config& config, Host& host) {
  take_declarations(make_services(config, host), config.file, config.policy);
}

}  // namespace sandmoat::host
