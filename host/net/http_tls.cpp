#include "host/net/http_tls.hpp"

#include <openssl/err.h>

#include "host/net/http_module.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;
using Certificate = std::unique_ptr<X509, void (*)(X509*)>;

auto reading(const std::string& text) {
  return std::unique_ptr<BIO, int (*)(BIO*)>(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free);
}

std::vector<Certificate> certificates_in(const std::string& pem) {
  const auto source = reading(pem);
  std::vector<Certificate> all;
  while (X509* next = ::PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr)) all.emplace_back(next, ::X509_free);
  ::ERR_clear_error();
  return all;
}

// A certificate chain and its key as OpenSSL uses them. Parsing them takes longer than the rest of a handshake.
class ParsedPair {
 public:
  explicit ParsedPair(KeyPair pair) : pem_(std::move(pair)), chain_(certificates_in(pem_.certificate)) {
    const auto no_password = [](char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return 0; };
    key_.reset(::PEM_read_bio_PrivateKey(reading(pem_.key).get(), nullptr, no_password, nullptr));
    ::ERR_clear_error();
  }

  [[nodiscard]] const KeyPair& pem() const { return pem_; }

  bool show_on(SSL* connection) const {
    bool shown = !chain_.empty() && key_ &&
                 ::SSL_use_cert_and_key(connection, chain_.front().get(), key_.get(), nullptr, 1) == 1;
    for (std::size_t i = 1; i < chain_.size(); ++i) {
      shown = shown && SSL_add1_chain_cert(connection, chain_[i].get()) == 1;
    }
    ::ERR_clear_error();
    return shown;
  }

 private:
  KeyPair pem_;
  std::vector<Certificate> chain_;
  std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key_{nullptr, ::EVP_PKEY_free};
};

net::Context::Ptr new_context(net::Context::Usage usage, net::Context::VerificationMode mode, bool system_authorities) {
  net::Context::Params parameters;
  parameters.verificationMode = mode;
  parameters.loadDefaultCAs = system_authorities;
  parameters.cipherList = "ECDHE+AESGCM:ECDHE+CHACHA20";
  auto context = Poco::makeAuto<net::Context>(usage, parameters);
  context->requireMinimumProtocol(net::Context::PROTO_TLSV1_2);
  return context;
}

TlsSession new_session(SSL_CTX* context) {
  TlsSession session(::SSL_new(context), ::SSL_free);
  if (!session) throw Error(code::unavailable, "there is no memory for a TLS connection");
  return session;
}

}  // namespace

CertificateChooser certificate_chooser(Credentials credentials) {
  return [credentials = std::move(credentials), parsed = std::shared_ptr<ParsedPair>()](SSL* connection) mutable {
    KeyPair current = credentials();
    if (!parsed || parsed->pem() != current) parsed = std::make_shared<ParsedPair>(std::move(current));
    return parsed->show_on(connection);
  };
}

net::Context::Ptr server_context(CertificateChooser& chooser) {
  auto context = new_context(net::Context::TLS_SERVER_USE, net::Context::VERIFY_NONE, false);
  const auto choose = [](SSL* connection, void* source) {
    try {
      return (*static_cast<CertificateChooser*>(source))(connection) ? 1 : 0;
    } catch (const std::exception&) {
      return 0;
    }
  };
  ::SSL_CTX_set_cert_cb(context->sslContext(), choose, &chooser);
  ::SSL_CTX_set_num_tickets(context->sslContext(), 0);
  return context;
}

net::Context::Ptr client_context(const std::string& authorities, bool and_the_systems) {
  // The default mode skips names on loopback.
  auto context = new_context(net::Context::TLS_CLIENT_USE, net::Context::VERIFY_STRICT, and_the_systems);
  if (authorities.empty()) return context;
  const std::vector<Certificate> given = certificates_in(authorities);
  if (given.empty()) throw Error(code::invalid, "the CA to trust is not a certificate as PEM");
  X509_STORE* store = ::SSL_CTX_get_cert_store(context->sslContext());
  for (const Certificate& certificate : given) ::X509_STORE_add_cert(store, certificate.get());
  ::X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  return context;
}

TlsSession server_session(SSL_CTX* context) {
  TlsSession session = new_session(context);
  ::SSL_set_accept_state(session.get());
  return session;
}

TlsSession client_session(SSL_CTX* context, const std::string& name) {
  TlsSession session = new_session(context);
  ::SSL_set_connect_state(session.get());
  ::SSL_set_verify(session.get(), SSL_VERIFY_PEER, [](int trusted, X509_STORE_CTX* /*chain*/) { return trusted; });
  X509_VERIFY_PARAM* wanted = ::SSL_get0_param(session.get());
  if (::X509_VERIFY_PARAM_set1_ip_asc(wanted, name.c_str()) == 1) return session;
  if (name.empty() || ::X509_VERIFY_PARAM_set1_host(wanted, name.data(), name.size()) != 1 ||
      SSL_set_tlsext_host_name(session.get(), name.c_str()) != 1) {
    throw Error(code::invalid, "the server's name cannot be checked against a certificate");
  }
  return session;
}

void check(const KeyPair& pair) {
  const auto context = new_context(net::Context::TLS_SERVER_USE, net::Context::VERIFY_NONE, false);
  if (!ParsedPair(pair).show_on(new_session(context->sslContext()).get())) {
    throw Error(code::invalid, "needs a certificate and its own key, as PEM and with no password");
  }
}

}  // namespace sandmoat::host::http
