#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include <sandmoat/descriptors.hpp>

#include "host/async/task.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::host {

/// One connection to a guest. Whatever arrives is bounded before it is stored, and no wait outlasts its stop tokens.
/// The methods that return a `Task` wait without a thread, and the others block.
class Link {
 public:
  /// `released` fires when the sandbox is let go, `cancelled` when this caller gives up.
  Link(Fd socket, Duration timeout, const std::stop_token& released, const std::stop_token& cancelled);

  void set_timeout(Duration timeout) { timeout_ = timeout; }
  void set_largest_reply(std::size_t size) { largest_reply_ = size; }

  template <class Message>
  void send(const Message& message) {
    send_frame(wire::frame(message));
  }
  /// It takes one frame, or several in a row.
  void send_frame(std::string_view frame);
  /// Throws the guest's `Failure` as an `Error`.
  wire::Frame receive();
  template <class Message>
  Message expect() {
    return wire::decode<Message>(receive());
  }
  /// Waits up to `limit` for the guest to say something, or to hang up.
  [[nodiscard]] bool has_news(Duration limit) const;

  Task<> async_send(std::string frame);
  Task<wire::Frame> async_receive();
  [[nodiscard]] Task<bool> await_news(Duration limit) const;

  // The raw bytes, for a connection that has become a tunnel.
  Task<std::string> async_read_raw();
  Task<> async_write_raw(std::string bytes);
  void close_write() { ::shutdown(socket_.get(), SHUT_WR); }

 private:
  struct HangUp {
    int socket;
    void operator()() const { ::shutdown(socket, SHUT_RDWR); }
  };
  // These never wait. They give nothing if they would have had to.
  std::optional<std::size_t> try_read(std::span<char> buffer);
  std::optional<std::string> try_read_piece();
  std::optional<wire::Frame> try_receive();
  /// Takes what it writes from the front of `bytes`. Returns whether the guest took it all, or hung up first.
  std::optional<bool> try_write(std::string_view& bytes);
  void block_until(short events) const;
  [[nodiscard]] Task<> wait_until(Direction wanted) const;
  Task<bool> write_all(std::string_view bytes);
  [[nodiscard]] Error broken() const;

  Fd socket_;
  Duration timeout_;
  std::size_t largest_reply_ = wire::max_reply;
  std::stop_token released_;
  std::stop_token cancelled_;
  std::stop_callback<HangUp> on_release_;
  std::stop_callback<HangUp> on_cancel_;
  // The frame that is arriving.
  std::array<char, wire::header_size> header_{};
  std::optional<wire::Frame> frame_;  // Empty until the header is whole.
  std::size_t filled_ = 0;            // Of the header, and then of the payload.
};

}  // namespace sandmoat::host
