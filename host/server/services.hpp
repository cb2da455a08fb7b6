#pragma once

#include <mutex>

#include "core/services.hpp"
#include "host/config/config.hpp"

namespace sandmoat::host {

/// The configured services, started, and the client through which they reach their servers.
class RunningServices : public HttpClient {
 public:
  RunningServices(const Config& config, Host& host);

  [[nodiscard]] const core::Services& by_route() const { return services_; }
  HttpResponse send(const Url& server, const HttpRequest& request, Duration timeout) override;

 private:
  Network network_;
  std::mutex mutex_;
  std::unique_ptr<HttpClient> client_;  // Loaded with the first request.
  core::Services services_;
};

/// Puts what the services declare in `policy`. Throws unless that is valid, and the projects of `file` fit it.
void take_declarations(const core::Services& services, const std::string& file, core::Policy& policy);

/// For `config check`: makes each service without starting it, and puts what they declare in `config.policy`.
void check_services(Config& config, Host& host);

}  // namespace sandmoat::host
