#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandmoat::host {

/// Authenticated encryption, by OpenSSL's AES-256-GCM.
struct CipherModule {
  static constexpr const char* file = "cipher.so";
  static constexpr const char* symbol = "sandmoat_cipher";

  const char* version;
  /// Returns base64 that only someone who knows `secret` can read.
  std::string (*encrypt)(std::string_view secret, std::string_view bytes);
  /// Empty unless `encrypt` gave this text for this secret.
  std::optional<std::string> (*decrypt)(std::string_view secret, std::string_view text);
};

}  // namespace sandmoat::host
