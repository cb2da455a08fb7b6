#include "host/net/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <sandmoat/system_error.hpp>

#include "host/async/wait.hpp"

namespace sandmoat::host::http {
namespace {

// A connection that never has to wait goes to the back of its scheduler's queue after this many reads or writes.
constexpr int max_operations_in_a_row = 8;

Error socket_failure(const std::string& cause) { return {code::unavailable, "the connection broke: " + cause}; }

Task<> wait_or_time_out(int fd, Direction wanted, Duration timeout) {
  const bool ready = co_await until_ready(fd, wanted, timeout);
  if (!ready) throw TimedOut();
}

Task<> let_others_run() {
  Scheduler* here = co_await ThisScheduler();
  if (!here->is_dedicated()) co_await SwitchTo(here);
}

}  // namespace

std::string Socket::peer_network() const {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (::getpeername(descriptor(), reinterpret_cast<sockaddr*>(&peer), &size) != 0) return {};
  if (peer.ss_family == AF_INET) {
    const in_addr& address = reinterpret_cast<const sockaddr_in*>(&peer)->sin_addr;
    return {reinterpret_cast<const char*>(&address), sizeof address};
  }
  const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(&peer)->sin6_addr;
  const std::string bytes(reinterpret_cast<const char*>(&address), sizeof address);
  return IN6_IS_ADDR_V4MAPPED(&address) ? bytes.substr(12) : bytes.substr(0, 8);
}

Socket::Blocked Socket::tls_outcome(int result) {
  const int system_error = errno;
  const int outcome = ::SSL_get_error(tls_.get(), result);
  if (outcome == SSL_ERROR_NONE) return std::nullopt;
  if (outcome == SSL_ERROR_WANT_READ) return Direction::read;
  if (outcome == SSL_ERROR_WANT_WRITE) return Direction::write;
  const char* reason = ::ERR_reason_error_string(::ERR_peek_error());
  ::ERR_clear_error();
  if (reason != nullptr) throw socket_failure(reason);
  throw socket_failure(outcome == SSL_ERROR_SYSCALL && system_error != 0 ? errno_text(system_error) : "it was closed");
}

Socket::Blocked Socket::try_handshake() {
  ::ERR_clear_error();
  return tls_outcome(::SSL_do_handshake(tls_.get()));
}

Socket::Blocked Socket::try_read(std::string& bytes) {
  std::array<char, 64 * KiB> buffer;  // Not cleared, since only what was read is used.
  if (!tls_) {
    const ssize_t size = ::recv(descriptor(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EAGAIN) return Direction::read;
    if (size < 0) throw socket_failure(errno_text(errno));
    bytes.assign(buffer.data(), static_cast<std::size_t>(size));
    return std::nullopt;
  }
  const std::scoped_lock lock(tls_mutex_);
  ::ERR_clear_error();
  // Each call gives one record, of at most 16 KiB.
  std::size_t size = 0;
  int result = 1;
  while (result > 0 && size < buffer.size()) {
    result = ::SSL_read(tls_.get(), buffer.data() + size, static_cast<int>(buffer.size() - size));
    size += static_cast<std::size_t>(std::max(result, 0));
  }
  if (size == 0 && ::SSL_get_error(tls_.get(), result) != SSL_ERROR_ZERO_RETURN) return tls_outcome(result);
  ::ERR_clear_error();  // A failure that came after these bytes comes again at the next read.
  bytes.assign(buffer.data(), size);
  return std::nullopt;
}

Socket::Blocked Socket::try_write(std::string_view& bytes) {
  if (!tls_) {
    const ssize_t size = ::send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0 && errno == EAGAIN) return Direction::write;
    if (size < 0) throw socket_failure(errno_text(errno));
    bytes.remove_prefix(static_cast<std::size_t>(size));
    return std::nullopt;
  }
  const std::scoped_lock lock(tls_mutex_);
  ::ERR_clear_error();
  std::size_t size = 0;
  const int result = ::SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &size);
  bytes.remove_prefix(size);
  return tls_outcome(result);
}

Task<> Socket::start_tls(TlsSession session, Duration timeout) {
  tls_ = std::move(session);
  if (::SSL_set_fd(tls_.get(), descriptor()) != 1) throw socket_failure("TLS cannot start");
  SSL_set_mode(tls_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  ::SSL_set_options(tls_.get(), SSL_OP_NO_RENEGOTIATION);
  const Deadline deadline(timeout);
  while (const Blocked blocked = try_handshake()) co_await wait_or_time_out(descriptor(), *blocked, deadline.left());
}

Task<std::string> Socket::read(Duration timeout) {
  if (++reads_without_waiting_ == max_operations_in_a_row) {
    reads_without_waiting_ = 0;
    co_await let_others_run();
  }
  std::string bytes;
  while (const Blocked blocked = try_read(bytes)) {
    reads_without_waiting_ = 0;
    co_await wait_or_time_out(descriptor(), *blocked, timeout);
  }
  co_return bytes;
}

Task<> Socket::write(std::string_view bytes, Duration timeout, std::function<void()> on_wait) {
  while (!bytes.empty()) {
    if (const Blocked blocked = try_write(bytes)) {
      writes_without_waiting_ = 0;
      if (on_wait) on_wait();
      co_await wait_or_time_out(descriptor(), *blocked, timeout);
    } else if (++writes_without_waiting_ == max_operations_in_a_row) {
      writes_without_waiting_ = 0;
      co_await let_others_run();
    }
  }
}

void Socket::close_write() {
  if (tls_) {
    const std::scoped_lock lock(tls_mutex_);
    ::SSL_shutdown(tls_.get());
    ::ERR_clear_error();
  }
  ::shutdown(descriptor(), SHUT_WR);
}

void Socket::shut_down() { ::shutdown(descriptor(), SHUT_RDWR); }

void Socket::reset_on_close() {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(descriptor(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

std::string Socket::peer_address() const {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  auto* address = reinterpret_cast<sockaddr*>(&peer);
  std::array<char, NI_MAXHOST> text{};
  if (::getpeername(fd_.get(), address, &size) == 0) {
    ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return text.data();
}

}  // namespace sandmoat::host::http
