#pragma once

#include <cstdint>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::cli {

/// Listens on 127.0.0.1, and accepts connections only from the user who runs this program.
class LoopbackListener {
 public:
  /// Port 0 takes a free one. If the port cannot be bound, the error's message ends with `advice`.
  LoopbackListener(std::uint16_t port, const std::string& advice);

  [[nodiscard]] std::uint16_t port() const;
  /// Readable when a connection is waiting.
  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Empty if no connection is waiting, or if it was refused.
  [[nodiscard]] Fd accept() const;

 private:
  Fd socket_;
};

/// Makes closing reset the connection, so that the peer cannot take half an answer, or none, for a whole one.
void reset_on_close(const Fd& connection);

}  // namespace sandmoat::cli
