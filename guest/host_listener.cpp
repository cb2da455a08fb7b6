#include "guest/host_listener.hpp"

#include <netinet/in.h>

#include <openssl/x509v3.h>

#include <sandmoat/runtime.hpp>

namespace sandmoat::guest {
namespace {

constexpr long max_handshakes = 1024;

// The server recognises a guest by its public key alone, so the certificate holds nothing else.
void make_key(SSL_CTX* context) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(EVP_EC_gen("P-256"), ::EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> certificate(::X509_new(), ::X509_free);
  X509* x509 = certificate.get();
  if (!key || !certificate || ::X509_gmtime_adj(::X509_getm_notBefore(x509), 0) == nullptr ||
      ::X509_gmtime_adj(::X509_getm_notAfter(x509), 0) == nullptr || ::X509_set_pubkey(x509, key.get()) != 1 ||
      ::X509_sign(x509, key.get(), ::EVP_sha256()) <= 0 || ::SSL_CTX_use_certificate(context, x509) != 1 ||
      ::SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    throw Error(code::internal, "cannot make a key");
  }
}

wire::TlsContext context_for(const std::string& ca_file) {
  ::OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_SSL_STRINGS | OPENSSL_INIT_NO_ATEXIT, nullptr);
  wire::TlsContext context = wire::tunnel_context();
  X509_VERIFY_PARAM* demands = ::SSL_CTX_get0_param(context.get());
  if (::SSL_CTX_load_verify_file(context.get(), ca_file.c_str()) != 1 ||
      ::X509_VERIFY_PARAM_set1_host(demands, host_name, 0) != 1) {
    throw Error(code::invalid, "cannot read the host's CA");
  }
  // A host has one certificate, with which it also serves its peers. A configured CA may be an intermediate one.
  ::X509_VERIFY_PARAM_set_purpose(demands, X509_PURPOSE_SSL_SERVER);
  ::X509_VERIFY_PARAM_set_flags(demands, X509_V_FLAG_PARTIAL_CHAIN);
  make_key(context.get());
  return context;
}

// The agent's code shares this network, and must not be able to make the guest work for it.
bool is_from_inside(int connection, const sockaddr_in& peer) {
  sockaddr_in own{};
  socklen_t size = sizeof own;
  ::getsockname(connection, reinterpret_cast<sockaddr*>(&own), &size);
  const auto is_loopback = [](const sockaddr_in& address) { return ntohl(address.sin_addr.s_addr) >> 24U == 127; };
  return own.sin_addr.s_addr == peer.sin_addr.s_addr || is_loopback(own) || is_loopback(peer);
}

}  // namespace

HostListener::HostListener(int port, const std::string& ca_file)
    : context_(context_for(ca_file)),
      listener_(checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")) {
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(static_cast<std::uint16_t>(port))};
  checked(::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "the port for the host");
  checked(::listen(listener_.get(), 1024), "the port for the host");
  tunnels_.also_wake_for(listener_.get());
}

void HostListener::work(const std::function<void(Fd)>& take) {
  tunnels_.work();
  while (listener_) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    Fd connection(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
    if (!connection) break;
    if (!is_from_inside(connection.get(), peer) && handshakes_.use_count() <= max_handshakes)
      admit(std::move(connection));
  }
  for (Fd& connection : std::exchange(admitted_, {})) take(std::move(connection));
}

void HostListener::admit(Fd connection) {
  try {
    wire::Tls tls(::SSL_new(context_.get()), ::SSL_free);
    if (!tls) return;
    ::SSL_set_accept_state(tls.get());
    auto ends = socket_pair(SOCK_STREAM);
    tunnels_.add(std::move(tls), std::move(connection), std::move(ends.first),
                 [this, inner = std::make_shared<Fd>(std::move(ends.second)), counted = handshakes_] {
                   admitted_.push_back(std::move(*inner));
                 });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): out of descriptors, which costs only this connection.
  }
}

}  // namespace sandmoat::guest
