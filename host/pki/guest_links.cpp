#include <sys/eventfd.h>

#include <thread>

#include <openssl/pem.h>

#include <sandmoat/runtime.hpp>

#include "host/pki/identity.hpp"
#include "protocol/wire/tunnels.hpp"

namespace sandmoat::host::identity {
namespace {

// A guest signs its own certificate, so only its key counts. TLS proves that the guest holds that key.
int check_key(X509_STORE_CTX* chain, void* /*nothing*/) {
  const auto* connection =
      static_cast<SSL*>(::X509_STORE_CTX_get_ex_data(chain, ::SSL_get_ex_data_X509_STORE_CTX_idx()));
  auto* key = static_cast<GuestKey*>(SSL_get_app_data(connection));
  std::array<unsigned char, 32> digest{};
  std::array<char, 2 * digest.size() + 1> hash{};
  if (::X509_pubkey_digest(::X509_STORE_CTX_get0_cert(chain), ::EVP_sha256(), digest.data(), nullptr) != 1 ||
      ::OPENSSL_buf2hexstr_ex(hash.data(), hash.size(), nullptr, digest.data(), digest.size(), '\0') != 1) {
    return 0;
  }
  const std::scoped_lock lock(key->mutex);
  if (key->hash.empty()) key->hash = hash.data();
  return key->hash == hash.data() ? 1 : 0;
}

class Links : public GuestLinks {
 public:
  explicit Links(Authority& authority) : authority_(authority) {
    tunnels_.also_wake_for(wake_.get());
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  Fd secure(Fd network, std::shared_ptr<GuestKey> key) override {
    auto [ours, theirs] = socket_pair(SOCK_STREAM);
    const std::scoped_lock lock(mutex_);
    wire::Tls tls(::SSL_new(current_context()), ::SSL_free);
    if (!tls) throw Error(code::internal, "OpenSSL could not make a connection");
    ::SSL_set_connect_state(tls.get());
    SSL_set_app_data(tls.get(), key.get());
    arrivals_.push_back({std::move(tls), std::move(network), std::move(ours), std::move(key)});
    ::eventfd_write(wake_.get(), 1);
    return std::move(theirs);
  }

 private:
  struct Arrival {
    wire::Tls tls;
    Fd network;
    Fd local;
    std::shared_ptr<GuestKey> key;
  };

  SSL_CTX* current_context() {
    KeyPair pair = authority_.server(host_name);
    if (context_ && pair == pair_) return context_.get();
    const std::string pem = pair.certificate + pair.key;
    const std::unique_ptr<BIO, int (*)(BIO*)> source(::BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                                     ::BIO_free);
    const std::unique_ptr<X509, void (*)(X509*)> certificate(
        ::PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr), ::X509_free);
    const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
        ::PEM_read_bio_PrivateKey(source.get(), nullptr, nullptr, nullptr), ::EVP_PKEY_free);
    wire::TlsContext context = wire::tunnel_context();
    if (::SSL_CTX_use_cert_and_key(context.get(), certificate.get(), key.get(), nullptr, 1) != 1) {
      throw Error(code::internal, "OpenSSL cannot use this host's certificate");
    }
    ::SSL_CTX_set_cert_verify_callback(context.get(), check_key, nullptr);
    context_ = std::move(context);  // Connections keep their own reference to the old one.
    pair_ = std::move(pair);
    return context_.get();
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { ::eventfd_write(wake_.get(), 1); });
    while (!stop.stop_requested()) {
      wait_for(tunnels_.descriptor(), POLLIN, -1);
      tunnels_.work();
      std::unique_lock lock(mutex_);
      auto arrivals = std::exchange(arrivals_, {});
      lock.unlock();
      for (Arrival& one : arrivals) {
        try {
          // The handshake needs the key, which the callback keeps alive until then.
          tunnels_.add(std::move(one.tls), std::move(one.network), std::move(one.local), [key = one.key] {});
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its caller sees the connection close.
        }
      }
    }
  }

  Authority& authority_;
  std::mutex mutex_;
  KeyPair pair_;
  wire::TlsContext context_{nullptr, ::SSL_CTX_free};
  std::vector<Arrival> arrivals_;
  Fd wake_{checked(::eventfd(0, EFD_CLOEXEC), "eventfd")};
  wire::Tunnels tunnels_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<GuestLinks> link_guests(Authority& authority) { return std::make_unique<Links>(authority); }

}  // namespace sandmoat::host::identity
