#include "guest/relay.hpp"

#include <netinet/tcp.h>

#include <boost/asio/write.hpp>

#include <sandmoat/egress.hpp>

#include "guest/address.hpp"
#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {
namespace {

constexpr long max_connections = 512;

struct Spliced {
  std::array<Descriptor, 2> ends;
  SpliceToken token;
};

Task<> copy(std::shared_ptr<Spliced> pair, std::size_t from) {
  Descriptor& source = pair->ends.at(from);
  Descriptor& sink = pair->ends.at(1 - from);
  std::string buffer(4 * KiB, '\0');
  while (true) {
    const auto [ended, size] = co_await source.async_read_some(asio::buffer(buffer), outcome);
    if (ended) break;
    const auto [failed, written] = co_await asio::async_write(sink, asio::buffer(buffer, size), outcome);
    if (failed) break;
    if (size == buffer.size()) buffer.resize(wire::chunk_size);
  }
  ::shutdown(sink.native_handle(), SHUT_WR);
}

// Accepted sockets inherit the option.
int tcp_socket() {
  const int socket = checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

}  // namespace

Task<Descriptor> connect_to(std::string address) {
  const sockaddr_in peer = parse_address(address);
  const auto executor = co_await asio::this_coro::executor;
  Descriptor socket(executor, tcp_socket());
  int failure =
      ::connect(socket.native_handle(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0 ? 0 : errno;
  if (failure == EINPROGRESS) {
    co_await socket.async_wait(Descriptor::wait_write, asio::use_awaitable);
    socklen_t size = sizeof failure;
    ::getsockopt(socket.native_handle(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) throw Error(code::conflict, "cannot reach " + address + ": " + errno_text(failure));
  co_return socket;
}

void splice(Descriptor one, Descriptor other, const SpliceToken& token) {
  const auto pair = std::make_shared<Spliced>(Spliced{{std::move(one), std::move(other)}, token});
  for (const std::size_t from : {0U, 1U}) {
    asio::co_spawn(pair->ends[0].get_executor(), copy(pair, from), asio::detached);
  }
}

void Relay::open(std::string gateway, std::string key) {
  gateway_ = std::move(gateway);
  key_ = std::move(key);
  if (listener_.is_open()) return;
  listener_.assign(tcp_socket());
  const sockaddr_in address = parse_address("127.0.0.1:" + std::to_string(wire::relay_port));
  checked(::bind(listener_.native_handle(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "the relay");
  checked(::listen(listener_.native_handle(), 1024), "the relay");
  asio::co_spawn(listener_.get_executor(), accept(), asio::detached);
}

Task<> Relay::accept() {
  Condition pause;
  while (true) {
    co_await listener_.async_wait(Descriptor::wait_read, asio::use_awaitable);
    const int client = connections_.use_count() > max_connections
                           ? -1
                           : ::accept4(listener_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
    if (client >= 0) {
      asio::co_spawn(listener_.get_executor(), forward(Descriptor(listener_.get_executor(), client)), asio::detached);
    } else {
      co_await pause.wait(std::chrono::milliseconds(5));
    }
  }
}

Task<> Relay::forward(Descriptor client) {
  const SpliceToken token = connections_;
  const std::string preamble = std::string(key_preamble) + key_ + "\r\n";
  Descriptor gateway = co_await connect_to(gateway_);
  co_await asio::async_write(gateway, asio::buffer(preamble), asio::use_awaitable);
  splice(std::move(client), std::move(gateway), token);
}

}  // namespace sandmoat::guest
