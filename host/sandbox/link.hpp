#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include <sandmoat/descriptors.hpp>

#include "protocol/wire/protocol.hpp"

namespace sandmoat::host {

/// One connection to a guest. Whatever arrives is bounded before it is stored, and no wait outlasts its stop tokens.
class Link : public Stream {
 public:
  /// For a request whose answer depends on the agent's code, such as a process's exit.
  static constexpr Duration forever{-1};

  /// `released` fires when the sandbox is let go, `cancelled` when this caller gives up.
  Link(Fd socket, Duration timeout, const std::stop_token& released, const std::stop_token& cancelled);

  void set_timeout(Duration timeout) { timeout_ = timeout; }

  template <class Message>
  void send(const Message& message) {
    send_frame(wire::frame(message));
  }
  void send_data(std::string_view bytes);
  /// Throws the guest's `Failure` as an `Error`.
  wire::Frame receive();
  template <class Message>
  Message expect() {
    return wire::decode<Message>(receive());
  }
  /// Waits up to `limit` for the guest to say something, or to hang up.
  [[nodiscard]] bool has_news(Duration limit) const;

  // The raw bytes, for a connection that has become a tunnel.
  std::size_t read(std::span<char> buffer) override;
  void write(std::string_view bytes) override;
  void close_write() override { ::shutdown(socket_.get(), SHUT_WR); }

 private:
  struct HangUp {
    int socket;
    void operator()() const { ::shutdown(socket, SHUT_RDWR); }
  };
  void send_frame(std::string_view frame);
  bool try_write(std::string_view bytes);
  void fill(std::span<char> buffer);
  void await(short events) const;
  [[nodiscard]] Error broken() const;

  Fd socket_;
  Duration timeout_;
  std::stop_token released_;
  std::stop_token cancelled_;
  std::stop_callback<HangUp> on_release_;
  std::stop_callback<HangUp> on_cancel_;
};

}  // namespace sandmoat::host
