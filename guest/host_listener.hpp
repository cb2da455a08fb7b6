#pragma once

#include "protocol/wire/tunnels.hpp"

namespace sandmoat::guest {

/// The way in across a shared network. It admits only a host, proven by a certificate from the CA in `ca_file`. Its own
/// key is made here and never leaves this process, so the Pod's spec holds no secret.
class HostListener {
 public:
  HostListener(int port, const std::string& ca_file);

  /// It can be read when `work` has something to do.
  [[nodiscard]] int descriptor() const { return tunnels_.descriptor(); }
  /// Passes each host's connection to `take`, as a local socket. It does not block.
  void work(const std::function<void(Fd)>& take);
  /// Admits nobody else.
  void close() { listener_.reset(); }

 private:
  void admit(Fd connection);

  wire::TlsContext context_;
  Fd listener_;
  wire::Tunnels tunnels_;
  std::vector<Fd> admitted_;
  std::shared_ptr<int> handshakes_ =
      std::make_shared<int>();  // Each handshake under way holds a reference, to be counted.
};

}  // namespace sandmoat::guest
