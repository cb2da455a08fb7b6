#include "host/exits.hpp"

#include <sys/stat.h>

#include "host/config/install.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

std::string answer(core::Broker& broker, const HttpRequest& request, const std::string& source) {
  constexpr std::string_view scheme = "Bearer ";
  const std::string& authorization = request.headers.at("authorization");
  const std::string token = authorization.starts_with(scheme) ? authorization.substr(scheme.size()) : "";
  const std::string route = request.method + " " + request.target;
  if (route == "POST /hello") return "hello";
  if (route != "POST /attest" && route != "POST /renew") throw Error(code::forbidden, "the broker has no such route");
  const core::Lease lease = route == "POST /renew"
                                ? broker.renew(token, source)
                                : broker.attest({request.headers.at("sandmoat-sandbox"),
                                                 request.headers.at("sandmoat-bootstrap"), token, source});
  return lease.capability + " " + std::to_string(lease.length.count());
}

}  // namespace

Exits::Exits(const Config& config, Host& host, Gatekeeper& gatekeeper, core::Broker& broker)
    : gateway_(config.egress.create<Egress>(host)) {
  gateway_->start(gatekeeper);
  if (!config.policy.identity.enabled) return;
  const auto& module = load_module<IdentityModule>();
  const std::string folder = config.state_dir + "/ca";
  if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder);
  control_ = module.open_authority(config.control_ca, folder + "/control.pem", host);
  interception_ = module.open_authority(config.interception_ca, folder + "/interception.pem", host);
  if (control_->certificate() == interception_->certificate()) {
    throw Error(code::invalid, "`ca.control` and `ca.interception` must be two different CAs");
  }
  broker_ = module.serve_broker(*control_, [&broker, &host](const HttpRequest& request, const std::string& source) {
    try {
      std::string line = answer(broker, request, source);
      host.count("broker_requests", {{"result", "granted"}}, 1);
      return line;
    } catch (const Error& error) {
      // Any sandbox can cause refusals at will, so they must not fill the log.
      const bool refused = error.code() == code::forbidden;
      host.count("broker_requests", {{"result", refused ? "refused" : "failed"}}, 1);
      host.log(refused ? LogLevel::debug : LogLevel::warning, "the broker, to " + source + ": " + error.what());
      throw;
    }
  });
}

void Exits::connected(Exit exit, Fd connection, const std::string& address) {
  const std::scoped_lock lock(mutex_);
  if (exit == Exit::gateway && gateway_) {
    gateway_->accept(std::move(connection), address);
  } else if (exit == Exit::broker && broker_) {
    broker_->accept(std::move(connection), address);
  }
}

void Exits::revoked(const std::string& run) {
  const std::scoped_lock lock(mutex_);
  if (gateway_) gateway_->revoked(run);
}

std::string Exits::trust() {
  if (!control_) return "";
  interception_->certificate();
  return control_->certificate();
}

void Exits::close() {
  std::unique_lock lock(mutex_);
  const auto gateway = std::move(gateway_);
  const auto broker = std::move(broker_);
  lock.unlock();
}

}  // namespace sandmoat::host
