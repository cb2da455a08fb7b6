#pragma once

#include <functional>
#include <map>
#include <memory>

#include <openssl/ssl.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::wire {

using Tls = std::unique_ptr<SSL, void (*)(SSL*)>;
using TlsContext = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

/// TLS 1.3 with no resumption, in which both sides must show a certificate.
TlsContext tunnel_context();

/// Carries local sockets over TLS, so that the host and the guest speak across a network as they do on one machine.
/// A close_notify stands for a socket that was shut for writing, and the end of TCP for one that was closed.
/// It starts no thread and never blocks. One thread at a time may use it.
class Tunnels {
 public:
  Tunnels();
  ~Tunnels();
  Tunnels(const Tunnels&) = delete;
  Tunnels& operator=(const Tunnels&) = delete;

  /// `tls` knows its side, and `network` may still be connecting. No byte passes before `secured` has been called. If
  /// the handshake fails, `local` is closed.
  void add(Tls tls, Fd network, Fd local, std::function<void()> secured = {});
  /// Makes `descriptor` readable when `other` is, too.
  void also_wake_for(int other) const;
  /// It can be read when `work` has something to do.
  [[nodiscard]] int descriptor() const { return events_.get(); }
  void work();

 private:
  class Tunnel;

  Fd events_;
  Fd timer_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::unique_ptr<Tunnel>> tunnels_;
};

}  // namespace sandmoat::wire
