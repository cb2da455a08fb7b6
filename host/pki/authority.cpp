#include <filesystem>
#include <map>
#include <mutex>

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "host/install/private_file.hpp"
#include "host/pki/identity.hpp"
#include "host/pki/openssl_objects.hpp"

namespace sandmoat::host::identity {
namespace {

using namespace std::chrono_literals;

constexpr Duration authority_life = std::chrono::days(3650);
constexpr Duration server_life = 24h;
constexpr Duration clock_skew = 1h;
constexpr std::size_t max_kept = 1024;  // Sandboxes choose the hostnames, so the cache needs a bound.

void require(bool succeeded) {
  if (!succeeded) throw Error(code::internal, "OpenSSL could not make a certificate");
}

std::string written(const std::function<int(BIO*)>& write) {
  const Memory memory(::BIO_new(::BIO_s_mem()));
  require(memory && write(memory.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

std::string to_pem(const Certificate& certificate) {
  return written([&](BIO* out) { return ::PEM_write_bio_X509(out, certificate.get()); });
}
std::string to_pem(const Key& key) {
  return written(
      [&](BIO* out) { return ::PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr); });
}

Key new_key() {
  Key key(EVP_EC_gen("P-256"));
  require(key != nullptr);
  return key;
}

bool expires_by(const Certificate& certificate, Time time) {
  return ::ASN1_TIME_cmp_time_t(::X509_get0_notAfter(certificate.get()), std::chrono::system_clock::to_time_t(time)) <=
         0;
}

struct Signer {
  Certificate certificate;
  Key key;
};

// Makes a server's certificate that `signer` signs. Without a signer, it makes a self-signed CA certificate.
Certificate sign(const std::string& name, const Key& key, const Signer* signer, Time now) {
  Certificate made(::X509_new());
  X509* x509 = made.get();
  std::uint64_t serial = 0;
  require(made && ::RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1);
  X509* issuer = signer != nullptr ? signer->certificate.get() : x509;
  const auto set_time = [](ASN1_TIME* field, Time time) {
    return ::ASN1_TIME_set(field, std::chrono::system_clock::to_time_t(time)) != nullptr;
  };
  require(::X509_set_version(x509, X509_VERSION_3) == 1 &&
          ::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(x509), serial | 1U) == 1 &&
          ::X509_NAME_add_entry_by_txt(::X509_get_subject_name(x509), "CN", MBSTRING_UTF8,
                                       reinterpret_cast<const unsigned char*>(name.substr(0, ub_common_name).c_str()),
                                       -1, -1, 0) == 1 &&
          ::X509_set_issuer_name(x509, ::X509_get_subject_name(issuer)) == 1 &&
          ::X509_set_pubkey(x509, key.get()) == 1 && set_time(::X509_getm_notBefore(x509), now - clock_skew) &&
          set_time(::X509_getm_notAfter(x509), now + (signer != nullptr ? server_life : authority_life)));

  X509V3_CTX context{};
  ::X509V3_set_ctx(&context, issuer, x509, nullptr, nullptr, 0);
  const auto extend = [&](int id, const std::string& value) {
    const Owned<X509_EXTENSION, ::X509_EXTENSION_free> extension(
        ::X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    require(extension && ::X509_add_ext(x509, extension.get(), -1) == 1);
  };
  extend(NID_subject_key_identifier, "hash");
  extend(NID_basic_constraints, signer != nullptr ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0");
  extend(NID_key_usage, signer != nullptr ? "critical,digitalSignature" : "critical,keyCertSign");
  if (signer != nullptr) {
    extend(NID_ext_key_usage, "serverAuth");
    extend(NID_authority_key_identifier, "keyid,issuer");
    extend(NID_subject_alt_name, (is_address(name) ? "IP:" : "DNS:") + unbracketed(name));
  }
  EVP_PKEY* signing = signer != nullptr ? signer->key.get() : key.get();
  require(::X509_sign(x509, signing, ::EVP_PKEY_is_a(signing, "ED25519") == 1 ? nullptr : ::EVP_sha256()) > 0);
  return made;
}

Signer parse(const KeyPair& pem, const std::string& source) {
  const auto no_password = [](char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return 0; };
  Signer signer{Certificate(::PEM_read_bio_X509(reading(pem.certificate).get(), nullptr, nullptr, nullptr)),
                Key(::PEM_read_bio_PrivateKey(reading(pem.key).get(), nullptr, no_password, nullptr))};
  const auto refuse = [&](const char* problem) { return Error(code::invalid, source + problem); };
  if (!signer.certificate || !signer.key) throw refuse(" needs a certificate and a key as PEM, with no password");
  if (::X509_check_private_key(signer.certificate.get(), signer.key.get()) != 1) {
    throw refuse(" has a key that is not its certificate's");
  }
  if (::X509_check_ca(signer.certificate.get()) == 0) throw refuse(" has a certificate that is not a CA's");
  return signer;
}

class OpenSslAuthority : public Authority {
 public:
  OpenSslAuthority(const std::optional<KeyPair>& configured, std::string path, const Clock& clock)
      : path_(std::move(path)), own_(!configured), clock_(clock) {
    const std::string setting = "`ca." + std::filesystem::path(path_).stem().string() + "`";
    if (configured) {
      signer_ = parse(*configured, setting);
      if (expires_by(signer_.certificate, clock_.now())) throw Error(code::invalid, setting + " has expired");
      return;
    }
    // Of two hosts that make it at once, the first wins, and both read that one.
    if (::access(path_.c_str(), F_OK) < 0) save(new_key(), Placing::unless_present);
    load();
  }

  std::string certificate() override {
    const std::scoped_lock lock(mutex_);
    if (own_ && expires_by(signer_.certificate, clock_.now() + authority_life / 3)) {
      save(signer_.key, Placing::replace);
      load();
    }
    return to_pem(signer_.certificate);
  }

  std::string key_material() override {
    const std::scoped_lock lock(mutex_);
    return to_pem(signer_.key);
  }

  KeyPair server(const std::string& host) override {
    const std::scoped_lock lock(mutex_);
    const Time now = clock_.now();
    if (servers_.size() >= max_kept) servers_.clear();
    auto& [pair, renew_at] = servers_[host];
    if (now >= renew_at) {
      const Key key = new_key();
      pair = {to_pem(sign(host, key, &signer_, now)), to_pem(key)};
      renew_at = now + server_life * 2 / 3;
    }
    return pair;
  }

 private:
  void save(const Key& key, Placing placing) const {
    const std::string name = "sandmoat " + std::filesystem::path(path_).stem().string() + " CA";
    write_private_file(path_, to_pem(sign(name, key, nullptr, clock_.now())) + to_pem(key), placing);
  }

  void load() {
    const auto text = read_file(path_, 1 * MiB);
    if (!text) checked(-1, path_);
    signer_ = parse({text.value_or(""), text.value_or("")}, path_);
  }

  std::string path_;
  bool own_;
  const Clock& clock_;
  std::mutex mutex_;
  Signer signer_;
  std::map<std::string, std::pair<KeyPair, Time>> servers_;
};

}  // namespace

std::unique_ptr<Authority> open_authority(const std::optional<KeyPair>& configured, const std::string& path,
                                          const Clock& clock) {
  return std::make_unique<OpenSslAuthority>(configured, path, clock);
}

}  // namespace sandmoat::host::identity
