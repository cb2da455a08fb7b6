#pragma once

#include <map>
#include <stop_token>
#include <string>

#include <sandmoat/http.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

/// The keys beside `from` in `{ from = "NAME", ... }`.
using SecretParameters = std::map<std::string, std::string>;

struct FetchedSecret {
  std::string value;  ///< 1 byte to 64 KiB.
  /// When to fetch it again. The host does so no later than halfway through `good_for`.
  Duration refresh_in{};
  /// How long it may be used, if no later fetch succeeds. It is above zero.
  Duration good_for{};
};

/// Gives the values of the secrets that the configuration refers to. The host keeps them, and decides when to ask.
class SecretSource : public Plugin {
 public:
  static constexpr const char* kind = "secrets";

  /// Called once, first. `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// Throws `invalid_request` for parameters that it does not know. Throws `not_found` if the source says that there is
  /// no such secret, and the host then stops using the value that it has. After any other failure the host keeps that
  /// value until it expires. No message may hold a secret. It gives up promptly when `stop` fires.
  virtual FetchedSecret fetch(const SecretParameters& parameters, const std::stop_token& stop) = 0;
};

}  // namespace sandmoat
