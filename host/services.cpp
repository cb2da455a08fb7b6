#include "host/services.hpp"

#include "host/config/install.hpp"
#include "host/modules/http.hpp"

namespace sandmoat::host {

RunningServices::RunningServices(const Config& config, Host& host) : network_(config.network) {
  for (const auto& [route, service] : config.services) (services_[route] = service.create<Service>(host))->start(*this);
}

HttpResponse RunningServices::send(const Url& server, const HttpRequest& request, Duration patience) {
  std::unique_lock lock(mutex_);
  if (!client_) client_ = load_module<HttpModule>().outbound(network_);
  lock.unlock();
  return client_->send(server, request, patience);
}

}  // namespace sandmoat::host
