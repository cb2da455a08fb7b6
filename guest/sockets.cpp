#include "guest/sockets.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <boost/asio/write.hpp>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

#include "guest/address.hpp"

namespace sandmoat::guest {
namespace {

constexpr std::size_t largest_copy = 256 * KiB;

struct Spliced {
  std::array<Descriptor, 2> ends;
  SpliceToken token;
  std::array<bool, 2> copying{true, true};  // From that end.
  std::array<bool, 2> failed{};             // A failed write takes the error, so that a read sees an ordinary end.
};

// A reset drops what has not been sent yet, so the peer gets a moment to take that.
Task<> await_sent(Descriptor* socket) {
  Condition pause;
  for (int tries = 0, unsent = 0; tries < 100; ++tries) {
    if (::ioctl(socket->native_handle(), SIOCOUTQNSD, &unsent) < 0 || unsent == 0) break;
    co_await pause.wait(std::chrono::milliseconds(10));
  }
}

Task<> copy(std::shared_ptr<Spliced> pair, std::size_t from) {
  Descriptor& source = pair->ends.at(from);
  Descriptor& sink = pair->ends.at(1 - from);
  std::string buffer(4 * KiB, '\0');
  while (true) {
    const auto [ended, size] = co_await source.async_read_some(asio::buffer(buffer), outcome);
    if (ended && ended != asio::error::eof) pair->failed.at(from) = true;
    if (ended) break;
    const auto [failed, written] = co_await asio::async_write(sink, asio::buffer(buffer, size), outcome);
    if (failed) pair->failed.at(1 - from) = true;
    if (failed) break;
    if (size == buffer.size()) buffer.resize(std::min(4 * size, largest_copy));
  }
  pair->copying.at(from) = false;
  if (!pair->failed.at(from)) ::shutdown(sink.native_handle(), SHUT_WR);
  // An end's failure is passed on once all that it had sent before has been.
  for (const std::size_t end : {0U, 1U}) {
    if (!pair->failed.at(end) || pair->copying.at(end)) continue;
    co_await await_sent(&pair->ends.at(1 - end));
    reset(pair->ends.at(1 - end));
  }
}

// Accepted sockets inherit the option. The result is -1 if the kernel lacks the family.
int tcp_socket(int family) {
  const int socket = ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (socket < 0 && errno == EAFNOSUPPORT) return socket;
  const int on = 1;
  ::setsockopt(checked(socket, "socket"), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

// Returns 0 or the error's number.
template <class Address>
Task<int> try_connect(Descriptor* socket, Address peer) {
  if (::connect(socket->native_handle(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0) co_return 0;
  int failure = errno;
  if (failure != EINPROGRESS) co_return failure;
  if (!wait_for(socket->native_handle(), POLLOUT, 0)) {
    co_await socket->async_wait(Descriptor::wait_write, asio::use_awaitable);
  }
  socklen_t size = sizeof failure;
  ::getsockopt(socket->native_handle(), SOL_SOCKET, SO_ERROR, &failure, &size);
  co_return failure;
}

}  // namespace

Task<Descriptor> connect_to(std::string address) {
  const auto executor = co_await asio::this_coro::executor;
  Descriptor socket(executor, tcp_socket(AF_INET));
  const int failure = co_await try_connect(&socket, parse_address(address));
  if (failure != 0) throw Error(code::conflict, "cannot reach " + address + ": " + errno_text(failure));
  co_return socket;
}

Task<Descriptor> connect_to_own(std::uint16_t port) {
  std::exception_ptr refusal;
  try {
    std::string address = "127.0.0.1:" + std::to_string(port);
    co_return co_await connect_to(std::move(address));
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  const auto executor = co_await asio::this_coro::executor;
  if (const int fd = tcp_socket(AF_INET6); fd >= 0) {
    Descriptor socket(executor, fd);
    const sockaddr_in6 peer{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
    const int failure = co_await try_connect(&socket, peer);
    if (failure == 0) co_return socket;
  }
  std::rethrow_exception(refusal);
}

Descriptor listen_at(const asio::any_io_executor& executor, const sockaddr_in& address) {
  Fd socket(tcp_socket(AF_INET));
  const int on = 1;  // Connections that have only just ended must not keep the port.
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ||
      ::listen(socket.get(), 1024) < 0) {
    return Descriptor(executor);
  }
  return {executor, socket.release()};
}

void reset(Descriptor& socket) {
  if (!socket.is_open()) return;
  const linger no_wait{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.native_handle(), SOL_SOCKET, SO_LINGER, &no_wait, sizeof no_wait);
  socket.close();
}

void splice(Descriptor one, Descriptor other, const SpliceToken& token) {
  const auto pair = std::make_shared<Spliced>(Spliced{{std::move(one), std::move(other)}, token});
  for (const std::size_t from : {0U, 1U}) {
    asio::co_spawn(pair->ends[0].get_executor(), copy(pair, from), asio::detached);
  }
}

}  // namespace sandmoat::guest
