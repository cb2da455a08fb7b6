#include "signing_keys.hpp"

#include <Poco/Crypto/EVPPKey.h>
#include <Poco/JWT/Signer.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>

namespace sandmoat::oidc {
namespace {

using json::Json;
using Poco::JWT::Signer;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

constexpr std::size_t max_signing_keys = 100;
constexpr int least_rsa_bits = 2048;
constexpr std::array rsa_algorithms{"RS256", "RS384", "RS512"};

struct Curve {
  std::string_view name;
  const char* algorithm;
};
constexpr std::array curves{Curve{"P-256", "ES256"}, Curve{"P-384", "ES384"}, Curve{"P-521", "ES512"}};

// Some providers pad these, although they should not.
std::string bytes_in(const Json& key, const char* name) {
  std::string text = json::text_in(key, name);
  std::erase(text, '=');
  return from_base64url(text).value_or("");
}

// Null if OpenSSL takes them for no key.
Owned<EVP_PKEY> public_key(const char* type, OSSL_PARAM_BLD* built) {
  const Owned<OSSL_PARAM> parameters(::OSSL_PARAM_BLD_to_param(built), ::OSSL_PARAM_free);
  const Owned<EVP_PKEY_CTX> context(::EVP_PKEY_CTX_new_from_name(nullptr, type, nullptr), ::EVP_PKEY_CTX_free);
  EVP_PKEY* key = nullptr;
  if (parameters && context && ::EVP_PKEY_fromdata_init(context.get()) == 1) {
    ::EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.get());
  }
  ::ERR_clear_error();
  return {key, ::EVP_PKEY_free};
}

Owned<BIGNUM> number_in(const Json& key, const char* name) {
  const std::string bytes = bytes_in(key, name);
  return {::BN_bin2bn(reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), nullptr),
          ::BN_free};
}

std::shared_ptr<Signer> rsa_signer(const Json& key) {
  const Owned<OSSL_PARAM_BLD> built(::OSSL_PARAM_BLD_new(), ::OSSL_PARAM_BLD_free);
  const Owned<BIGNUM> modulus = number_in(key, "n");
  const Owned<BIGNUM> exponent = number_in(key, "e");
  if (!built || !modulus || !exponent || ::BN_num_bits(modulus.get()) < least_rsa_bits ||
      ::BN_num_bits(exponent.get()) < 2)
    return nullptr;
  ::OSSL_PARAM_BLD_push_BN(built.get(), OSSL_PKEY_PARAM_RSA_N, modulus.get());
  ::OSSL_PARAM_BLD_push_BN(built.get(), OSSL_PKEY_PARAM_RSA_E, exponent.get());
  const Owned<EVP_PKEY> made = public_key("RSA", built.get());
  if (!made) return nullptr;
  auto signer = std::make_shared<Signer>(Poco::makeShared<Poco::Crypto::RSAKey>(Poco::Crypto::EVPPKey(made.get())));
  signer->setAlgorithms({rsa_algorithms.begin(), rsa_algorithms.end()});
  return signer;
}

std::shared_ptr<Signer> curve_signer(const Json& key) {
  const std::string name = json::text_in(key, "crv");
  const auto* curve = std::ranges::find(curves, name, &Curve::name);
  const Owned<OSSL_PARAM_BLD> built(::OSSL_PARAM_BLD_new(), ::OSSL_PARAM_BLD_free);
  if (curve == curves.end() || !built) return nullptr;
  const std::string point = "\x04" + bytes_in(key, "x") + bytes_in(key, "y");  // That byte means "not compressed".
  ::OSSL_PARAM_BLD_push_utf8_string(built.get(), OSSL_PKEY_PARAM_GROUP_NAME, name.c_str(), 0);
  ::OSSL_PARAM_BLD_push_octet_string(built.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
  const Owned<EVP_PKEY> made = public_key("EC", built.get());
  if (!made) return nullptr;
  auto signer = std::make_shared<Signer>(Poco::makeShared<Poco::Crypto::ECKey>(Poco::Crypto::EVPPKey(made.get())));
  signer->setAlgorithms({curve->algorithm});
  return signer;
}

// Null for a key that is not for signing, or is of a kind that we do not take.
std::shared_ptr<Signer> signer_for(const Json& key) {
  if (const std::string use = json::text_in(key, "use"); !use.empty() && use != "sig") return nullptr;
  const std::string type = json::text_in(key, "kty");
  std::shared_ptr<Signer> signer;
  try {
    if (type == "RSA") signer = rsa_signer(key);
    if (type == "EC") signer = curve_signer(key);
  } catch (const Poco::Exception&) {
    return nullptr;
  }
  const std::string only = json::text_in(key, "alg");
  if (!signer || only.empty()) return signer;
  if (!signer->getAlgorithms().contains(only)) return nullptr;
  signer->setAlgorithms({only});
  return signer;
}

}  // namespace

SigningKeys::SigningKeys(const Json& set) {
  const Json& keys = json::member(set, "keys");
  if (keys.size() > max_signing_keys) throw Error(code::unavailable, "the provider has more than 100 keys");
  for (const Json& key : keys) {
    if (auto signer = signer_for(key)) keys_.push_back({json::text_in(key, "kid"), std::move(signer)});
  }
  if (keys_.empty()) throw Error(code::unavailable, "the provider has no key for RS256, ES256 or their longer forms");
}

void SigningKeys::require_known_algorithm(const Token& token) {
  const std::string algorithm = json::text_in(token.header, "alg");
  if (std::ranges::count(rsa_algorithms, algorithm) + std::ranges::count(curves, algorithm, &Curve::algorithm) == 0) {
    throw Error(code::unauthorized, "its algorithm is none of RS256, RS384, RS512, ES256, ES384 and ES512");
  }
  if (token.header.contains("crit")) throw Error(code::unauthorized, "its header needs an extension");
}

bool SigningKeys::has_key_of(const Token& token) const {
  const std::string id = json::text_in(token.header, "kid");
  return !id.empty() && std::ranges::count(keys_, id, &Key::id) > 0;
}

bool SigningKeys::has_signed(const Token& token) const {
  const std::string id = json::text_in(token.header, "kid");
  return std::ranges::any_of(keys_, [&](const Key& key) {
    try {
      Poco::JWT::Token verified;
      const bool is_good = (id.empty() || key.id == id) && key.signer->tryVerify(token.text, verified);
      ::ERR_clear_error();
      return is_good;
    } catch (const Poco::Exception&) {
      ::ERR_clear_error();
      return false;  // Poco's message may quote the token.
    }
  });
}

}  // namespace sandmoat::oidc
