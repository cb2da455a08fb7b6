#pragma once

#include <mutex>
#include <stop_token>

#include "host/async/body.hpp"
#include "host/async/wait.hpp"
#include "host/net/socket.hpp"
#include "host/net/websocket_codec.hpp"

namespace sandmoat::host::http {

/// A stream of bytes as the binary messages of RFC 6455. The client ends its half with an empty message. The server
/// ends its half with a close frame, which the client answers once it too has ended.
class WebSocket : public Duplex {
 public:
  /// Takes over after the handshake. `early` is what arrived behind that. A peer that takes nothing for `idle` is
  /// given up.
  WebSocket(std::shared_ptr<Socket> socket, std::string_view early, Side side, Duration idle);

  Task<std::string> next() override;
  Task<> write(std::string bytes) override;
  Task<> close_write() override;

  /// The server's side: joins the client to `inner` until both have ended. Then it fires `stop`, which must end any
  /// wait of `inner`.
  Task<> carry(Duplex* inner, std::stop_source stop);

 private:
  enum class Frame : std::uint8_t { message, ping, pong, close };

  Task<> receive();
  Task<> on_closure(Closure closure);
  Task<> refuse(Closure fault);

  bool try_take_turn();
  Task<> send_in_turn(Frame frame, std::string payload, std::uint16_t status);
  Task<> send(Frame frame, std::string payload, std::uint16_t status = Closure::normal);
  Task<> close(Closure closure);
  Task<> finish_half();

  Task<> carry_inward(Duplex* inner, std::stop_source stop);
  Task<> carry_outward(Duplex* inner);
  Task<> keep_pinging(std::stop_token stop);

  std::shared_ptr<Socket> socket_;
  Side side_;
  Duration idle_;
  std::atomic<bool> sent_close_ = false;
  std::atomic<int> open_halves_ = 2;  // Counted by the client alone.

  // These belong to the task that reads.
  FrameDecoder decoder_;
  bool got_close_ = false;

  // Several tasks send, and take turns. The encoder belongs to the one whose turn it is.
  FrameEncoder encoder_;
  Condition turn_ended_;
  std::mutex mutex_;
  bool sending_ = false;
  std::optional<std::string> unanswered_ping_;  // Whoever is sending answers it before its turn ends.
};

}  // namespace sandmoat::host::http
