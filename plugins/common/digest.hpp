#pragma once

#include <memory>
#include <string>

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <sandmoat/error.hpp>

/// Hashes and random values, by OpenSSL. Each gives raw bytes, which `hex` writes out.
namespace sandmoat::digest {

inline std::string hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text.append(1, digits[byte / 16U]).append(1, digits[byte % 16U]);
  return text;
}

inline void require(bool succeeded) {
  if (!succeeded) throw Error(code::internal, "OpenSSL has failed");
}

inline unsigned char* writable(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

class Sha256 {
 public:
  Sha256() { require(context_ && ::EVP_DigestInit_ex(context_.get(), ::EVP_sha256(), nullptr) == 1); }

  Sha256& add(std::string_view bytes) {
    require(::EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
    return *this;
  }
  std::string finish() {
    std::string hash(32, '\0');
    require(::EVP_DigestFinal_ex(context_.get(), writable(hash), nullptr) == 1);
    return hash;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{::EVP_MD_CTX_new(), ::EVP_MD_CTX_free};
};

inline std::string sha256(std::string_view bytes) { return Sha256().add(bytes).finish(); }

inline std::string hmac(const std::string& key, std::string message) {
  std::string hash(32, '\0');
  require(::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), writable(message), message.size(),
                 writable(hash), nullptr) != nullptr);
  return hash;
}

inline std::string random(std::size_t count) {
  std::string bytes(count, '\0');
  require(::RAND_bytes(writable(bytes), static_cast<int>(count)) == 1);
  return bytes;
}

}  // namespace sandmoat::digest
