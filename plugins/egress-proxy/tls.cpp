#include "tls.hpp"

#include <openssl/err.h>
#include <openssl/x509v3.h>

namespace sandmoat::egress {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&::X509_free)>;
using Memory = std::unique_ptr<BIO, decltype(&::BIO_free)>;

constexpr std::array<unsigned char, 9> http1{8, 'h', 't', 't', 'p', '/', '1', '.', '1'};

void require(bool succeeded) {
  if (!succeeded) throw Error(code::unavailable, "OpenSSL could not set up a connection");
}

Memory reading(const std::string& text) {
  return {::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free};
}

Certificate next_certificate(const Memory& pem) {
  return {::PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr), ::X509_free};
}

TlsContext new_context(const SSL_METHOD* method) {
  TlsContext context(::SSL_CTX_new(method), ::SSL_CTX_free);
  require(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  // Many peers close without saying so. HTTP's own framing shows when that cuts a message short.
  ::SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_read_ahead(context.get(), 1);
  return context;
}

int choose_http1(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* size, const unsigned char* offered,
                 unsigned offered_size, void* /*context*/) {
  const std::span list(offered, offered_size);
  if (std::ranges::search(list, http1).empty()) return SSL_TLSEXT_ERR_NOACK;
  *chosen = &http1[1];
  *size = http1[0];
  return SSL_TLSEXT_ERR_OK;
}

}  // namespace

TlsContext server_context(const KeyPair& pair) {
  TlsContext context = new_context(::TLS_server_method());
  const Certificate certificate = next_certificate(reading(pair.certificate));
  const std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)> key(
      ::PEM_read_bio_PrivateKey(reading(pair.key).get(), nullptr, nullptr, nullptr), ::EVP_PKEY_free);
  require(certificate && key && ::SSL_CTX_use_certificate(context.get(), certificate.get()) == 1 &&
          ::SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1);
  ::SSL_CTX_set_num_tickets(context.get(), 0);
  ::SSL_CTX_set_alpn_select_cb(context.get(), choose_http1, nullptr);
  return context;
}

Ssl accept_tls(const TlsContext& context) {
  Ssl ssl(::SSL_new(context.get()));
  require(ssl != nullptr);
  ::SSL_set_accept_state(ssl.get());
  return ssl;
}

void TlsClient::prepare() {
  const std::scoped_lock lock(mutex_);
  if (prepared_) return;
  TlsContext context = new_context(::TLS_client_method());
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  require(::SSL_CTX_set_default_verify_paths(context.get()) == 1 &&
          ::SSL_CTX_set_alpn_protos(context.get(), http1.data(), http1.size()) == 0);
  const Memory pem = reading(authorities_);
  while (const Certificate certificate = next_certificate(pem)) {
    require(::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context.get()), certificate.get()) == 1);
  }
  ::ERR_clear_error();
  context_ = std::move(context);
  prepared_ = true;
}

Ssl TlsClient::connect(const std::string& host) const {
  Ssl ssl(::SSL_new(context_.get()));
  require(ssl != nullptr);
  ::SSL_set_hostflags(ssl.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  require(is_address(host)
              ? ::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(ssl.get()), unbracketed(host).c_str()) == 1
              : ::SSL_set1_host(ssl.get(), host.c_str()) == 1 &&
                    SSL_set_tlsext_host_name(ssl.get(), host.c_str()) == 1);
  ::SSL_set_connect_state(ssl.get());
  return ssl;
}

std::string tls_failure(SSL* ssl, int error) {
  if (const long verdict = ::SSL_get_verify_result(ssl); verdict != X509_V_OK) {
    return std::string("its certificate is not trusted: ") + ::X509_verify_cert_error_string(verdict);
  }
  const char* cause = ::ERR_reason_error_string(::ERR_peek_error());
  if (cause != nullptr) return std::string("TLS failed: ") + cause;
  return error == SSL_ERROR_SYSCALL && errno != 0 ? errno_text(errno) : "it closed the connection";
}

}  // namespace sandmoat::egress
