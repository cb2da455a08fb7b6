#pragma once

#include <sandmoat/json.hpp>

namespace sandmoat::oidc {

/// A JSON Web Token whose signature has not been checked.
struct Token {
  std::string text;
  json::Json header;
  json::Json claims;
};

/// Empty for anything that is not such a token of at most 32 KiB.
std::optional<Token> read_token(const std::string& text);

/// Returns when it expires. Throws `unauthorized` unless it is for `audience`, and valid at `now`.
Time check_claims(const json::Json& claims, const std::string& audience, Time now);

/// The bytes of Base64 in its form for URLs, without padding.
std::optional<std::string> from_base64url(std::string text);

}  // namespace sandmoat::oidc
