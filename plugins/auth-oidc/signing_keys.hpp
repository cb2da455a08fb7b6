#pragma once

#include <memory>

#include "token.hpp"

namespace Poco::JWT {
class Signer;
}

namespace sandmoat::oidc {

/// The public keys that a provider signs with. Each is good only for the algorithms of its own type, so none can be
/// taken for an HMAC secret.
class SigningKeys {
 public:
  /// Takes the RSA keys of at least 2048 bits and the NIST curve keys of a JWK set. Throws if it has none.
  explicit SigningKeys(const json::Json& set);

  /// Throws `unauthorized` unless a key could have signed a token with this header.
  static void require_known_algorithm(const Token& token);
  /// Whether it has the key that the token names. If not, the provider may have a new one.
  [[nodiscard]] bool has_key_of(const Token& token) const;
  [[nodiscard]] bool has_signed(const Token& token) const;

 private:
  struct Key {
    std::string id;
    std::shared_ptr<const Poco::JWT::Signer> signer;
  };
  std::vector<Key> keys_;
};

}  // namespace sandmoat::oidc
