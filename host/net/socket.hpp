#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>

#include <openssl/types.h>

#include <sandmoat/error.hpp>
#include <sandmoat/fd.hpp>

#include "host/async/task.hpp"

namespace sandmoat::host::http {

/// The state of one TLS connection.
using TlsSession = std::unique_ptr<SSL, void (*)(SSL*)>;

/// Nothing moved on a socket for as long as was allowed.
class TimedOut : public Error {
 public:
  TimedOut() : Error(code::unavailable, "the connection timed out") {}
};

/// A TCP connection, with or without TLS. One task may read while another writes, each on any scheduler. It holds no
/// buffer while it waits, and lets the scheduler's other tasks run while it is busy.
///
/// OpenSSL works on the descriptor itself, because Asio's TLS stream keeps 68 KiB of buffers for each connection.
class Socket {
 public:
  /// `fd` must not block.
  explicit Socket(Fd fd) : fd_(std::move(fd)) {}

  [[nodiscard]] int descriptor() const { return fd_.get(); }
  /// Without its port. Empty if the connection has gone.
  [[nodiscard]] std::string peer_address() const;
  /// The peer's IPv4 address, or the /64 network of its IPv6 address, as bytes. Empty if the peer has gone.
  [[nodiscard]] std::string peer_network() const;

  /// Speaks TLS from now on, on the side that `session` was made for. `timeout` is for the whole handshake.
  Task<> start_tls(TlsSession session, Duration timeout);

  /// The next bytes, or none when the peer has closed.
  Task<std::string> read(Duration timeout);
  /// `bytes` must outlive the task. It gives up when the peer has taken nothing for `timeout`. It calls `on_wait`
  /// whenever it has to wait for the peer.
  Task<> write(std::string_view bytes, Duration timeout, std::function<void()> on_wait = {});

  /// Tells the peer that all has been sent.
  void close_write();
  /// Ends every read and write, also those that wait. Any thread may call it.
  void shut_down();
  /// Makes closing reset the connection, so that the peer cannot take what it got for all that there was.
  void reset_on_close();

 private:
  /// What an operation has to wait for before it is tried again, if anything.
  using Blocked = std::optional<Direction>;

  Blocked try_handshake();
  Blocked try_read(std::string& bytes);
  Blocked try_write(std::string_view& bytes);
  Blocked tls_outcome(int result);

  Fd fd_;
  std::mutex tls_mutex_;  // Around each call on `tls_`, none of which waits.
  TlsSession tls_{nullptr, nullptr};
  int reads_without_waiting_ = 0;
  int writes_without_waiting_ = 0;
};

/// A time limit that several waits share.
class Deadline {
 public:
  explicit Deadline(Duration length) : end_(std::chrono::steady_clock::now() + length) {}

  /// Throws `TimedOut` if nothing is left.
  [[nodiscard]] Duration left() const {
    const auto rest = std::chrono::ceil<Duration>(end_ - std::chrono::steady_clock::now());
    if (rest <= Duration()) throw TimedOut();
    return rest;
  }

 private:
  std::chrono::steady_clock::time_point end_;
};

}  // namespace sandmoat::host::http
