// A message is a random nonce, the encrypted bytes and their tag.
#include "host/pki/cipher.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <sandmoat/base64.hpp>
#include <sandmoat/error.hpp>

namespace sandmoat::host {
namespace {

using Bytes = std::vector<unsigned char>;
using Context = std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)>;

constexpr int nonce_size = 12;
constexpr int tag_size = 16;

void require(bool succeeded) {
  if (!succeeded) throw Error(code::internal, "OpenSSL could not use AES-256-GCM");
}

int size_of(const auto& bytes) { return static_cast<int>(bytes.size()); }

std::span<unsigned char> content_of(Bytes& message) {
  return std::span(message).subspan(nonce_size, message.size() - nonce_size - tag_size);
}

// Encrypts or decrypts a message's content in place. The caller deals with the tag.
Context transform(std::string_view secret, Bytes& message, bool encrypting) {
  constexpr std::string_view label = "sandmoat cipher";
  const Bytes purpose(label.begin(), label.end());
  std::array<unsigned char, EVP_MAX_MD_SIZE> key{};
  require(::HMAC(::EVP_sha256(), secret.data(), size_of(secret), purpose.data(), purpose.size(), key.data(), nullptr) !=
          nullptr);
  Context context(::EVP_CIPHER_CTX_new(), ::EVP_CIPHER_CTX_free);
  require(context && ::EVP_CipherInit(context.get(), ::EVP_aes_256_gcm(), key.data(), message.data(),
                                      static_cast<int>(encrypting)) == 1);
  const auto content = content_of(message);
  int size = 0;
  require(::EVP_CipherUpdate(context.get(), content.data(), &size, content.data(), size_of(content)) == 1);
  return context;
}

bool finish(const Context& context) {
  std::array<unsigned char, EVP_MAX_BLOCK_LENGTH> rest{};
  int size = 0;
  return ::EVP_CipherFinal_ex(context.get(), rest.data(), &size) == 1;
}

unsigned char* tag_of(Bytes& message) { return std::span(message).last(tag_size).data(); }

std::string encrypt_bytes(std::string_view secret, std::string_view bytes) {
  Bytes message(nonce_size + bytes.size() + tag_size);
  require(::RAND_bytes(message.data(), nonce_size) == 1);
  std::ranges::copy(bytes, content_of(message).begin());
  const Context context = transform(secret, message, true);
  require(finish(context) &&
          ::EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_GET_TAG, tag_size, tag_of(message)) == 1);
  return to_base64({reinterpret_cast<const char*>(message.data()), message.size()});
}

std::optional<std::string> decrypt_text(std::string_view secret, std::string_view text) {
  const std::string decoded = from_base64(text).value_or("");
  Bytes message(decoded.begin(), decoded.end());
  if (message.size() < nonce_size + tag_size) return std::nullopt;
  const Context context = transform(secret, message, false);
  require(::EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_SET_TAG, tag_size, tag_of(message)) == 1);
  if (!finish(context)) return std::nullopt;
  const auto content = content_of(message);
  return std::string(content.begin(), content.end());
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const CipherModule sandmoat_cipher{SANDMOAT_VERSION, encrypt_bytes, decrypt_text};

}  // namespace sandmoat::host
