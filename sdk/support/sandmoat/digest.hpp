#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <sandmoat/types.hpp>

struct evp_md_ctx_st;

/// SHA-256. OpenSSL computes it fastest, but loading OpenSSL would add a sixth to the time of a short `sandmoat run`.
/// So `sha256_hex` and `sha256_hex_of` use Poco's Foundation library, and only the others need OpenSSL.
namespace sandmoat {

/// Secrets are compared by these hashes, so the time that a comparison takes tells nothing about them.
std::string sha256_hex(std::string_view bytes);
/// Reads to the end.
std::string sha256_hex_of(Reader& bytes);

/// For large amounts that arrive piece by piece.
class Sha256 {
 public:
  Sha256();

  void add(std::string_view bytes);
  /// In hexadecimal.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// As raw bytes.
std::string hmac_sha256(std::string_view key, std::string_view message);

}  // namespace sandmoat
