#include "host/server/exits.hpp"

#include <sys/stat.h>

#include "host/input/pem.hpp"
#include "host/install/install.hpp"
#include "host/pki/cipher.hpp"
#include "host/sandbox/support.hpp"

namespace sandmoat::host {

std::string answer_sidecar(core::Broker& broker, const HttpRequest& request, const std::string& source) {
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

Interception::Interception(std::optional<KeyPair> configured, std::string path, const Clock& clock)
    : configured_(std::move(configured)), path_(std::move(path)), clock_(clock) {}

Authority& Interception::authority() {
  const std::scoped_lock lock(mutex_);
  if (!authority_) authority_ = load_module<IdentityModule>().open_authority(configured_, path_, clock_);
  return *authority_;
}

std::string Interception::certificates() {
  struct stat file{};
  const bool young = !configured_ && ::stat(path_.c_str(), &file) == 0 &&
                     clock_.now() < Time(std::chrono::seconds(file.st_mtime)) + std::chrono::years(1);
  if (std::string own = young ? certificates_in(read_file(path_, 1 * MiB).value_or("")) : ""; !own.empty()) return own;
  // A configured CA may be an intermediate one, with the rest of its chain behind it.
  const std::string checked = authority().certificate();
  return certificates_in(configured_ ? configured_->certificate : checked);
}

std::string Interception::key_for(std::string_view context) { return authority().key_material().append(context); }

std::string Interception::seal(std::string_view context, std::string_view secret) {
  return load_module<CipherModule>().encrypt(key_for(context), secret);
}

std::optional<std::string> Interception::unseal(std::string_view context, std::string_view sealed) {
  return load_module<CipherModule>().decrypt(key_for(context), sealed);
}

Exits::Exits(const Config& config, Host& host, Gatekeeper& gatekeeper, core::Broker& broker)
    : state_dir_(config.state_dir),
      upstream_authorities_(config.network.authorities),
      interception_(config.interception_ca, config.state_dir + "/ca/interception.pem", host),
      gateway_(config.egress.create<Egress>(host)) {
  const std::string folder = config.state_dir + "/ca";
  if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, folder);
  gateway_->start(gatekeeper, interception_, config.network);
  const bool identity = config.policy.identity.enabled;
  if (!identity && !host.sandboxes_are_remote() && !config.peer_address) return;
  const auto& module = load_module<IdentityModule>();
  control_ = module.open_authority(config.control_ca, folder + "/control.pem", host);
  if (interception_.certificates().starts_with(control_->certificate())) {
    throw Error(code::invalid, "`ca.control` and `ca.interception` must be two different CAs");
  }
  if (!identity) return;
  BrokerServer::Handlers handlers;
  handlers.project_of = [&broker](const HttpRequest& request, const std::string& source) {
    try {
      return broker.project_of(source, request.headers.at("sandmoat-bootstrap"));
    } catch (const Error&) {
      return std::string();  // If the store is down, the answer itself fails, and that is what gets logged.
    }
  };
  handlers.answer = [&broker, &host](const HttpRequest& request, const std::string& source) {
    try {
      std::string line = answer_sidecar(broker, request, source);
      host.count("broker_requests", {{"result", "granted"}}, 1);
      return line;
    } catch (const Error& error) {
      // Any sandbox can cause refusals at will, so they must not fill the log.
      const bool refused = error.code() == code::forbidden;
      const bool early = error.code() == code::run_not_ready;
      if (!early) host.count("broker_requests", {{"result", refused ? "refused" : "failed"}}, 1);
      host.log(refused || early ? LogLevel::debug : LogLevel::warning,
               "the broker, to " + source + ": " + error.what());
      throw;
    }
  };
  broker_ = module.serve_broker(*control_, std::move(handlers));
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

void Exits::changed(const std::string& run) {
  const std::scoped_lock lock(mutex_);
  if (gateway_) gateway_->changed(run);
}

void Exits::set_trust(core::Policy& policy) {
  policy.sealer = &interception_;
  policy.trust = control_ ? control_->certificate() : "";
  policy.files[support_name] = prepare_support(state_dir_, interception_.certificates() + upstream_authorities_);
}

void Exits::close() {
  std::unique_lock lock(mutex_);
  const auto gateway = std::move(gateway_);
  const auto broker = std::move(broker_);
  lock.unlock();
}

}  // namespace sandmoat::host
