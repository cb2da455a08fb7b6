#pragma once

#include <atomic>
#include <mutex>
#include <stop_token>

#include <Poco/Net/HTTPSession.h>
#include <Poco/Net/StreamSocket.h>

#include <sandmoat/types.hpp>

namespace sandmoat::host::http {

/// A stream of bytes as the binary messages of RFC 6455. The client ends its half with an empty message, and the
/// server ends its half by closing, which the client answers once it too has ended. Poco's own WebSocket cannot read
/// and write at once over TLS.
class WebSocket : public Stream {
 public:
  enum class Side : std::uint8_t { client, server };
  static constexpr Duration forever{-1};

  /// Takes over from `session`, after the handshake. A peer that takes nothing for `idle` is given up.
  WebSocket(Poco::Net::HTTPSession& session, Side side, Duration idle);
  WebSocket(const Poco::Net::StreamSocket& socket, Side side, Duration idle)
      : socket_(socket), side_(side), idle_(idle) {}

  std::size_t read(std::span<char> buffer) override;
  void write(std::string_view bytes) override;
  void close_write() override;

  /// The server's side: joins the client to `inner` until both have ended. Shutting the socket down must stop `inner`.
  void carry(Stream& inner);

  static std::string new_key();
  /// What the server answers to `key`.
  static std::string accept_for(const std::string& key);

 private:
  enum class Opcode : std::uint8_t { more = 0, binary = 2, close = 8, ping = 9, pong = 10 };

  bool next_frame();
  void control(Opcode opcode, std::string payload);
  std::size_t receive(std::span<char> buffer);
  std::string take(std::size_t size);
  void unmask(std::span<char> bytes);
  void send(Opcode opcode, std::string_view payload);
  void close(std::uint16_t status, std::string_view reason);
  void answer_close();
  void keep_pinging(const std::stop_token& stop);
  [[noreturn]] void refuse(std::uint16_t status, const std::string& reason);
  [[nodiscard]] int descriptor() const { return socket_.impl()->sockfd(); }

  Poco::Net::StreamSocket socket_;
  Side side_;
  Duration idle_;
  std::mutex mutex_;  // Around each call on the socket, none of which waits for the peer.
  std::atomic<bool> sent_close_ = false;
  std::atomic<bool> got_close_ = false;
  std::atomic<bool> wrote_all_ = false;

  // The reader's.
  std::string early_;
  std::string mask_;
  std::uint64_t frame_size_ = 0;
  std::uint64_t frame_read_ = 0;
  bool in_message_ = false;
};

}  // namespace sandmoat::host::http
