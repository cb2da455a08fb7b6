#include "host/server/services.hpp"

#include "host/install/install.hpp"
#include "host/net/http.hpp"

namespace sandmoat::host {

RunningServices::RunningServices(const Config& config, Host& host) : network_(config.network) {
  for (const auto& [route, service] : config.services) (services_[route] = service.create<Service>(host))->start(*this);
}

HttpResponse RunningServices::send(const Url& server, const HttpRequest& request, Duration timeout) {
  std::unique_lock lock(mutex_);
  if (!client_) client_ = load_module<HttpModule>().outbound(network_);
  lock.unlock();
  return client_->send(server, request, timeout);
}

void check_services(Config& config, Host& host) {
  for (const auto& [route, service] : config.services) service.create<Service>(host);
}

}  // namespace sandmoat::host
