#pragma once

#include <memory>
#include <mutex>

#include "core/broker.hpp"
#include "host/config/config.hpp"

namespace sandmoat::host {

/// The one line of the broker's reply to a request. Throws what the broker does.
std::string answer_sidecar(core::Broker& broker, const HttpRequest& request, const std::string& source);

/// The interception CA. Most runs need only its certificate, which takes no OpenSSL to read. Replicas
/// share its key, so the credentials of runs are sealed under keys that are derived from it.
class Interception : public Issuer, public core::Sealer {
 public:
  Interception(std::optional<KeyPair> configured, std::string path, const Clock& clock);
  /// As PEM, renewed if it is due.
  std::string certificates();
  KeyPair server(const std::string& host) override { return authority().server(host); }
  std::string seal(std::string_view context, std::string_view secret) override;
  std::optional<std::string> unseal(std::string_view context, std::string_view sealed) override;

 private:
  Authority& authority();
  std::string key_for(std::string_view context);

  std::optional<KeyPair> configured_;
  std::string path_;
  const Clock& clock_;
  std::mutex mutex_;
  std::unique_ptr<Authority> authority_;
};

/// The two exits of a sandbox, each with its CA: the gateway, and with identity on, the broker. The broker's CA also
/// vouches for hosts, to remote guests and to each other.
class Exits {
 public:
  Exits(const Config& config, Host& host, Gatekeeper& gatekeeper, core::Broker& broker);

  void connected(Exit exit, Fd connection, const std::string& address);
  void revoked(const std::string& run);
  void changed(const std::string& run);
  /// Gives `policy` what sandboxes must trust, renewed if it is due, and its sealer.
  void set_trust(core::Policy& policy);
  /// Only where there is identity, a remote runtime or a peer.
  Authority& control() { return *control_; }
  /// Returns when neither calls the core any more. Connections that come later are dropped.
  void close();

 private:
  std::string state_dir_;
  std::string upstream_authorities_;
  std::unique_ptr<Authority> control_;
  Interception interception_;
  std::mutex mutex_;
  std::unique_ptr<Egress> gateway_;
  std::unique_ptr<BrokerServer> broker_;
};

}  // namespace sandmoat::host
