#include "channel.hpp"

#include <netinet/tcp.h>

#include <openssl/err.h>

#include "judge/reasons.hpp"

namespace sandmoat::egress {

Channel::Channel(Io& io, FairQueue& queue, Fd socket, std::string peer)
    : io_(io), queue_(queue), socket_(io.context), peer_(std::move(peer)) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  socket_.assign(socket.get());
  socket.release();
  socket_.native_non_blocking(true);
}

void Channel::send_keepalives() {
  constexpr int on = 1;
  constexpr int seconds = 60;
  ::setsockopt(socket_.native_handle(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    ::setsockopt(socket_.native_handle(), IPPROTO_TCP, option, &seconds, sizeof seconds);
  }
}

Error Channel::failure(const std::string& cause) const {
  if (peer_.empty()) return {reason::disconnected, "the connection from the sandbox ended: " + cause};
  return {reason::bad_gateway, "the connection to " + peer_ + " failed: " + cause};
}

void Channel::require_open() const {
  if (!is_open()) throw failure(closed_for_);
}

Task<> Channel::wait(Socket::wait_type readiness) {
  boost::system::error_code cancelled;
  co_await socket_.async_wait(readiness, noting(cancelled));
  if (queue_.must_wait()) co_await queue_.wait();
  require_open();
  if (cancelled) throw failure(cancelled.message());
}

Task<> Channel::connect(Address address, std::uint16_t port, bool we_speak_first) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, &address.bytes[12], sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
  const int fd = socket_.native_handle();
  // The handshake's last ACK can go with our first bytes, unless the server needs it before it sends its own.
  const int off = 0;
  if (we_speak_first) ::setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof off);
  const int result = address.is_v4() ? ::connect(fd, reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
                                     : ::connect(fd, reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
  if (result < 0 && errno != EINPROGRESS) throw failure(errno_text(errno));
  pollfd state{.fd = fd, .events = POLLOUT};
  while (::poll(&state, 1, 0) <= 0) co_await wait(Socket::wait_write);
  if (state.revents == POLLOUT) co_return;
  int error = ECONNRESET;
  socklen_t size = sizeof error;
  ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
  throw failure(errno_text(error));
}

// What a call that returned `result` must wait for. Throws if it failed.
Channel::Socket::wait_type Channel::tls_wants(int result) {
  const int error = ::SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_WANT_WRITE) return Socket::wait_write;
  if (error != SSL_ERROR_WANT_READ) throw failure(tls_failure(ssl_.get(), error));
  if (std::exchange(replaying_, false)) ::SSL_set_rfd(ssl_.get(), socket_.native_handle());
  return Socket::wait_read;
}

Task<> Channel::handshake(Ssl ssl) {
  require_open();
  ssl_ = std::move(ssl);
  ::SSL_set_fd(ssl_.get(), socket_.native_handle());
  if (!pending().empty()) {
    BIO* replay = ::BIO_new(::BIO_s_mem());
    ::BIO_write(replay, pending().data(), static_cast<int>(pending().size()));
    ::SSL_set0_rbio(ssl_.get(), replay);
    consume(pending().size());
    replaying_ = true;
  }
  while (true) {
    ::ERR_clear_error();
    const int result = ::SSL_do_handshake(ssl_.get());
    if (result == 1) break;
    const auto readiness = tls_wants(result);
    co_await wait(readiness);
  }
}

void Channel::compact() {
  if (pending().empty()) {
    std::string().swap(inbox_);
  } else {
    inbox_.erase(0, consumed_);
  }
  consumed_ = 0;
}

// These two return false if there is nothing yet.
bool Channel::receive() {
  const ssize_t count = ::recv(socket_.native_handle(), io_.scratch.data(), io_.scratch.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (count < 0) throw failure(errno_text(errno));
  ended_ = count == 0;
  inbox_.append(io_.scratch.data(), static_cast<std::size_t>(count));
  return true;
}

bool Channel::receive_tls() {
  std::size_t size = 0;
  int result = 0;
  do {
    ::ERR_clear_error();
    result = ::SSL_read(ssl_.get(), &io_.scratch[size], static_cast<int>(io_.scratch.size() - size));
    if (result > 0) size += static_cast<std::size_t>(result);
  } while (result > 0 && size < io_.scratch.size() && ::SSL_has_pending(ssl_.get()) == 1);
  inbox_.append(io_.scratch.data(), size);
  ended_ = result <= 0 && ::SSL_get_error(ssl_.get(), result) == SSL_ERROR_ZERO_RETURN;
  read_needs_ = result > 0 || ended_ ? Socket::wait_read : tls_wants(result);
  return size > 0 || ended_;
}

// It waits before it reads, so that a peer who always has more cannot keep the thread.
Task<bool> Channel::fill() {
  require_open();
  compact();
  const std::size_t before = inbox_.size();
  bool got = ended_ || (ssl_ && (replaying_ || ::SSL_has_pending(ssl_.get()) == 1) && receive_tls());
  while (!got) {
    co_await wait(read_needs_);
    got = ssl_ ? receive_tls() : receive();
  }
  active_ = true;
  co_return inbox_.size() > before;
}

Task<> Channel::write(std::string_view bytes) {
  require_open();
  while (!bytes.empty()) {
    ssize_t count = 0;
    if (ssl_) {
      ::ERR_clear_error();
      count = ::SSL_write(ssl_.get(), bytes.data(), static_cast<int>(std::min<std::size_t>(bytes.size(), 1 * MiB)));
    } else {
      count = ::send(socket_.native_handle(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN && errno != EINTR) throw failure(errno_text(errno));
    }
    if (count > 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
      active_ = true;
    } else {
      const auto readiness = ssl_ ? tls_wants(static_cast<int>(count)) : Socket::wait_write;
      co_await wait(readiness);
    }
  }
}

// Moves bytes within the kernel, and returns how many the sink took. The rest become pending: the pipe serves every
// sandbox of this thread, so nothing may stay in it.
std::size_t Channel::splice_to(Channel& sink, std::size_t most) {
  sink.require_open();
  const ssize_t taken =
      ::splice(socket_.native_handle(), nullptr, io_.pipe.second.get(), nullptr, most, SPLICE_F_NONBLOCK);
  if (taken < 0 && errno != EAGAIN) throw failure(errno_text(errno));
  if (taken <= 0) {
    receive();  // Splicing stops both at the end and at TCP's urgent mark. This tells them apart.
    return 0;
  }
  active_ = true;
  const auto size = static_cast<std::size_t>(taken);
  const ssize_t given = std::max<ssize_t>(
      0, ::splice(io_.pipe.first.get(), nullptr, sink.socket_.native_handle(), nullptr, size, SPLICE_F_NONBLOCK));
  if (given < taken) {
    const auto left = static_cast<std::size_t>(taken - given);
    if (::read(io_.pipe.first.get(), io_.scratch.data(), left) != taken - given) std::terminate();
    inbox_.append(io_.scratch.data(), left);
  }
  return static_cast<std::size_t>(given);
}

Task<std::uint64_t> Channel::pour(Channel* sink, std::uint64_t limit) {
  std::uint64_t left = limit;
  while (left > 0 && !(ended_ && pending().empty())) {
    if (const std::string_view piece = pending().substr(0, left); !piece.empty()) {
      co_await sink->write(piece);
      consume(piece.size());
      left -= piece.size();
    } else if (ssl_ || sink->ssl_) {
      co_await fill();
    } else {
      compact();
      co_await wait(Socket::wait_read);
      left -= splice_to(*sink, std::min<std::uint64_t>(left, Io::scratch_size));
    }
  }
  co_return limit - left;
}

Task<> Channel::give_way() {
  if (queue_.must_wait()) co_await queue_.wait();
  require_open();
}

Task<> Channel::discard() {
  for (bool more = true; more;) {
    consume(pending().size());
    more = co_await fill();
  }
}

void Channel::finish() {
  // A second SSL_shutdown would read, and take what the peer is still sending for a fatal error.
  if (!is_open() || std::exchange(finished_, true)) return;
  if (ssl_) ::SSL_shutdown(ssl_.get());
  ::shutdown(socket_.native_handle(), SHUT_WR);
}

void Channel::close(const char* cause) {
  if (!is_open()) return;
  closed_for_ = cause;
  boost::system::error_code ignored;
  static_cast<void>(socket_.close(ignored));
}

void Channel::interrupt() {
  if (is_open()) socket_.cancel();
}

void Channel::reset_on_close(bool reset) {
  const ::linger no_wait{.l_onoff = reset ? 1 : 0, .l_linger = 0};
  if (is_open()) ::setsockopt(socket_.native_handle(), SOL_SOCKET, SO_LINGER, &no_wait, sizeof no_wait);
}

bool Channel::peer_has_spoken() {
  char byte = 0;
  return !pending().empty() || (is_open() && ::recv(socket_.native_handle(), &byte, 1, MSG_PEEK) == 1);
}

bool Channel::is_quiet() {
  compact();
  return is_open() && !ended_ && inbox_.empty() && !(ssl_ && ::SSL_has_pending(ssl_.get()) == 1) &&
         !wait_for(socket_.native_handle(), POLLIN, 0);
}

bool Channel::peer_has_closed() { return wait_for(socket_.native_handle(), POLLRDHUP, 0); }

}  // namespace sandmoat::egress
