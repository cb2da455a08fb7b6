#pragma once

#include <boost/asio/posix/basic_stream_descriptor.hpp>

#include "async.hpp"
#include "judge/addresses.hpp"
#include "tls.hpp"

namespace sandmoat::egress {

/// A socket, with or without TLS. One coroutine may read while another writes. It holds no buffer while it waits.
/// A failure throws `bad_gateway` if it leads to the server `peer`, and `disconnected` if that is empty.
class Channel : public Interface {
 public:
  Channel(Io& io, FairQueue& queue, Fd socket, std::string peer);

  Task<> connect(Address address, std::uint16_t port, bool we_speak_first);
  /// What is pending counts as the first bytes of the handshake.
  Task<> handshake(Ssl ssl);

  /// What has been read, and not yet consumed.
  [[nodiscard]] std::string_view pending() const { return std::string_view(inbox_).substr(consumed_); }
  void consume(std::size_t count) { consumed_ += count; }
  /// Adds to what is pending. False once the peer has closed.
  Task<bool> fill();
  /// `bytes` must stay in place until it returns.
  Task<> write(std::string_view bytes);
  /// Passes bytes on as they come, up to `limit` or the end, and returns how many.
  Task<std::uint64_t> pour(Channel* sink, std::uint64_t limit);
  /// Lets other sandboxes have the thread, if it is their turn. For work on pending bytes, which needs no other wait.
  Task<> give_way();
  /// Reads to the end, and drops it all.
  Task<> discard();

  /// Tells the peer that nothing more will come.
  void finish();
  /// Every wait ends, and throws with `cause`.
  void close(const char* cause = "it was closed");
  /// Every wait that is under way throws, and the socket stays open.
  void interrupt();
  /// Whether the peer is to see a close as a reset, and not as the end of what was sent.
  void reset_on_close(bool reset);
  [[nodiscard]] bool is_open() const { return socket_.is_open(); }
  /// Keeps a NAT from forgetting the connection while it is silent.
  void send_keepalives();
  void require_open() const;
  /// Whether a connection that was put aside can carry a request: the peer has neither sent anything nor closed.
  [[nodiscard]] bool is_quiet();
  [[nodiscard]] bool peer_has_closed();
  [[nodiscard]] bool peer_has_spoken();
  /// Whether a byte has moved since the last call.
  bool take_activity() { return std::exchange(active_, false); }

 private:
  using Socket = asio::posix::basic_stream_descriptor<Executor>;

  Task<> wait(Socket::wait_type readiness);
  [[nodiscard]] Error failure(const std::string& cause) const;
  Socket::wait_type tls_wants(int result);
  void compact();
  bool receive();
  bool receive_tls();
  std::size_t splice_to(Channel& sink, std::size_t most);

  Io& io_;
  FairQueue& queue_;
  Socket socket_;
  Ssl ssl_;
  std::string peer_;
  std::string inbox_;
  std::size_t consumed_ = 0;
  const char* closed_for_ = "";
  Socket::wait_type read_needs_ = Socket::wait_read;
  bool replaying_ = false;  // TLS is reading what was pending, and not yet the socket.
  bool ended_ = false;
  bool finished_ = false;
  bool active_ = false;
};

}  // namespace sandmoat::egress
