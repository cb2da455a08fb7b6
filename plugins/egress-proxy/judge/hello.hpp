#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <sandmoat/rules.hpp>

namespace sandmoat::egress {

inline constexpr char tls_handshake = 0x16;  ///< The first byte that a TLS client sends.

/// The server name in a TLS ClientHello: canonical, or empty if it has none. No value while `bytes` is not a whole
/// hello. Throws `invalid_request` for one that is malformed, is over 32KiB or has two names.
std::optional<std::string> read_server_name(const Matcher& matcher, std::string_view bytes);

}  // namespace sandmoat::egress
