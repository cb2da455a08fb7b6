#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <sandmoat/digest.hpp>
#include <sandmoat/error.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat {
namespace {

constexpr std::size_t hash_size = 32;

void require(bool succeeded) {
  if (!succeeded) throw Error(code::internal, "OpenSSL has failed");
}

unsigned char* writable(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

}  // namespace

Sha256::Sha256() : context_(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free) {
  require(context_ && ::EVP_DigestInit_ex(context_.get(), ::EVP_sha256(), nullptr) == 1);
}

void Sha256::add(std::string_view bytes) {
  require(::EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::finish() {
  std::string hash(hash_size, '\0');
  require(::EVP_DigestFinal_ex(context_.get(), writable(hash), nullptr) == 1);
  return to_hex(hash);
}

std::string hmac_sha256(std::string_view key, std::string_view message) {
  std::string hash(hash_size, '\0');
  require(::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()),
                 reinterpret_cast<const unsigned char*>(message.data()), message.size(), writable(hash),
                 nullptr) != nullptr);
  return hash;
}

}  // namespace sandmoat
