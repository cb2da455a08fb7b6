#pragma once

#include <memory>
#include <mutex>

#include "core/broker.hpp"
#include "host/config/config.hpp"

namespace sandmoat::host {

/// The two exits of a sandbox: the gateway, and with identity on, the broker with its CA.
class Exits {
 public:
  Exits(const Config& config, Host& host, Gatekeeper& gatekeeper, core::Broker& broker);

  void connected(Exit exit, Fd connection, const std::string& address);
  void revoked(const std::string& run);
  /// The certificate that sidecars trust, renewed if it is due. Empty with identity off.
  std::string trust();
  /// Returns when neither calls the core any more. Connections that come later are dropped.
  void close();

 private:
  std::unique_ptr<Authority> control_;
  std::unique_ptr<Authority> interception_;
  std::mutex mutex_;
  std::unique_ptr<Egress> gateway_;
  std::unique_ptr<BrokerServer> broker_;
};

}  // namespace sandmoat::host
