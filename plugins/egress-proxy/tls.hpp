#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include <openssl/ssl.h>

#include <sandmoat/egress.hpp>
#include <sandmoat/rule_helpers.hpp>

namespace sandmoat::egress {

struct FreeSsl {
  void operator()(SSL* ssl) const { ::SSL_free(ssl); }
};
using Ssl = std::unique_ptr<SSL, FreeSsl>;
using TlsContext = std::shared_ptr<SSL_CTX>;

/// For answering as the host that `pair` is for. It takes milliseconds, so it is made off the event loop.
TlsContext server_context(const KeyPair& pair);
Ssl accept_tls(const TlsContext& context);

/// For reaching servers. Their certificates are always verified.
class TlsClient {
 public:
  explicit TlsClient(std::string authorities) : authorities_(std::move(authorities)) {}

  /// Loads the CAs, which takes tens of milliseconds the first time. It must have returned before `connect`.
  void prepare();
  [[nodiscard]] bool prepared() const { return prepared_; }
  [[nodiscard]] Ssl connect(const std::string& host) const;

 private:
  std::string authorities_;
  std::mutex mutex_;
  std::atomic<bool> prepared_ = false;
  TlsContext context_;
};

/// Why the last call on `ssl` failed.
std::string tls_failure(SSL* ssl, int error);

}  // namespace sandmoat::egress
