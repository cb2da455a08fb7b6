#pragma once

#include <chrono>

#include <sandmoat/egress.hpp>

namespace sandmoat::egress {

struct Limits {
  std::size_t connections = 256;        ///< For each sandbox.
  std::int64_t shared_connections = 0;  ///< For all sandboxes together.
  std::size_t header = 32 * KiB;
  Duration idle = std::chrono::minutes(15);
};

struct Setup {
  Host& host;
  Gatekeeper& gatekeeper;
  Issuer& issuer;
  Network network;
  Limits limits;
};

/// The methods are those of `Egress`, called one at a time. Destroying it closes every connection, and stores what is
/// still to be stored.
class Gateway : public Interface {
 public:
  virtual void accept(Fd connection, const std::string& address) = 0;
  virtual void revoked(const std::string& run) = 0;
  virtual void changed(const std::string& run) = 0;
};

/// What gateway.so exports as `sandmoat_gateway`.
struct GatewayModule {
  const char* version;
  std::unique_ptr<Gateway> (*start)(const Setup& setup);
};

}  // namespace sandmoat::egress
