#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/egress.hpp>
#include <sandmoat/http_helpers.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat::host {

/// A certificate authority. Its key stays in this process and its file.
class Authority : public Issuer {
 public:
  /// As PEM. If the host made this CA, asking renews it when it is due, with the same key.
  virtual std::string certificate() = 0;
  /// Its private key, for deriving other keys from.
  virtual std::string key_material() = 0;
};

/// The broker's TLS server. Any code in a sandbox can reach it.
class BrokerServer : public Interface {
 public:
  /// Gets a request's path and headers and its source address. It may block, and may throw.
  using Handler = std::function<std::string(const HttpRequest& request, const std::string& source)>;
  struct Handlers {
    Handler project_of;  ///< Returns the project whose share of the threads `answer` runs on.
    Handler answer;      ///< Returns the one line of the reply.
  };
  /// Does not block.
  virtual void accept(Fd connection, const std::string& address) = 0;
};

/// The TLS key that a guest must present. It is fixed by the guest's first connection, to this server or an earlier
/// one.
struct GuestKey {
  std::mutex mutex;
  std::string hash;
};

/// TLS to guests across a network.
class GuestLinks : public Interface {
 public:
  /// A local socket that leads through `network`, which may still be connecting. It is closed if the guest does not
  /// show `key`. Does not block.
  virtual Fd secure(Fd network, std::shared_ptr<GuestKey> key) = 0;
};

/// What identity needs of OpenSSL and Beast.
struct IdentityModule {
  static constexpr const char* file = "identity.so";
  static constexpr const char* symbol = "sandmoat_identity";

  const char* version;
  /// The `configured` CA, or else the host's own in the file `path`, which is made if it is missing.
  std::unique_ptr<Authority> (*open_authority)(const std::optional<KeyPair>& configured, const std::string& path,
                                               const Clock& clock);
  std::unique_ptr<BrokerServer> (*serve_broker)(Authority& authority, BrokerServer::Handlers handlers);
  std::unique_ptr<GuestLinks> (*link_guests)(Authority& authority);
  /// A cert9.db in which NSS, and so Chromium, finds these CAs trusted. They are given as PEM.
  std::string (*nss_database)(const std::string& authorities);
};

namespace identity {
std::unique_ptr<Authority> open_authority(const std::optional<KeyPair>& configured, const std::string& path,
                                          const Clock& clock);
std::unique_ptr<GuestLinks> link_guests(Authority& authority);
std::string nss_database(const std::string& authorities);
}  // namespace identity

}  // namespace sandmoat::host
