#include "exits.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/eventfd.h>

#include <sandmoat/pause.hpp>

#include "sockets.hpp"

namespace sandmoat::k8s {
namespace {

using namespace std::chrono_literals;

// A Service leads to a new host only once that is ready.
constexpr auto verify_limit = 15s;
constexpr int answer_ms = 1000;

std::string dotted(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

Fd listen_at(const std::string& address, std::uint16_t port) {
  const std::string what = "cannot listen on port " + std::to_string(port);
  Fd listener = tcp_socket();
  const int on = 1;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const auto bind_to = [&](const std::string& where) {
    const sockaddr_in own = socket_address(where, port);
    return ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own);
  };
  // A Service's address is virtual, so it belongs to no network interface.
  if (bind_to(address) < 0) checked(errno == EADDRNOTAVAIL ? bind_to("0.0.0.0") : -1, what);
  checked(::listen(listener.get(), 4096), what);
  return listener;
}

std::string greeting_at(const std::string& address, std::uint16_t port) {
  const Fd socket = start_connecting(address, port);
  std::array<char, 128> buffer{};
  if (!wait_for(socket.get(), POLLIN, answer_ms)) throw Error(code::unavailable, "it did not answer");
  const ssize_t size = checked(::recv(socket.get(), buffer.data(), buffer.size(), 0), "it cannot be reached");
  return {buffer.data(), static_cast<std::size_t>(size)};
}

}  // namespace

Exits::Exits(const Options& options, std::string store_id, RuntimeListener& listener)
    : options_(options),
      greeting_("sandmoat " + std::move(store_id) + "\n"),
      listener_(listener),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

std::string Exits::address() {
  if (const std::scoped_lock lock(mutex_); !address_.empty()) return address_;
  return look_up();
}

std::string Exits::look_up() {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int failure = ::getaddrinfo(options_.address.c_str(), nullptr, &wanted, &found); failure != 0) {
    throw Error(code::unavailable,
                "`plugin.k8s-runtime.address` has no IPv4 address: " + std::string(::gai_strerror(failure)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, ::freeaddrinfo);
  const std::scoped_lock lock(mutex_);
  return address_ = dotted(*reinterpret_cast<const sockaddr_in*>(found->ai_addr));
}

std::string Exits::verify(const std::stop_token& stop) {
  for (const auto end = std::chrono::steady_clock::now() + verify_limit;;) {
    std::string cause = "another program answers there, or a host with another store";
    try {
      std::string where = look_up();
      if (greeting_at(where, options_.canary_port()) == greeting_) return where;
    } catch (const Error& error) {
      cause = error.what();
      if (std::chrono::steady_clock::now() < end && pause(50ms, stop)) continue;
    }
    const std::scoped_lock lock(mutex_);
    throw Error(code::unavailable, "the network policy cannot be proven, since the host must reach its own canary at " +
                                       options_.address + ":" + std::to_string(options_.canary_port()) + ", but " +
                                       cause + (trouble_.empty() ? "" : "; " + trouble_));
  }
}

Exits::Listeners Exits::listen() {
  Listeners listeners;
  std::string trouble;
  try {
    const std::string where = address();
    listeners = {listen_at(where, options_.port), listen_at(where, options_.broker_port()),
                 listen_at(where, options_.canary_port())};
  } catch (const Error& error) {
    trouble = error.what();
  }
  const std::scoped_lock lock(mutex_);
  trouble_ = trouble;
  return listeners;
}

void Exits::serve(const std::stop_token& stop) {
  Listeners listeners = listen();
  while (!listeners.front() && pause(50ms, stop)) listeners = listen();
  const Fd wake(::eventfd(0, EFD_CLOEXEC));
  const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
  while (!stop.stop_requested()) {
    std::array events{pollfd{listeners[0].get(), POLLIN}, pollfd{listeners[1].get(), POLLIN},
                      pollfd{listeners[2].get(), POLLIN}, pollfd{wake.get(), POLLIN}};
    ::poll(events.data(), events.size(), -1);
    for (std::size_t which = 0; which < listeners.size(); ++which) {
      if (events.at(which).revents != 0) accept(listeners.at(which), which);
    }
  }
}

void Exits::accept(const Fd& listener, std::size_t which) {
  sockaddr_in peer{};
  socklen_t size = sizeof peer;
  Fd connection(::accept4(listener.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
  if (!connection) {
    if (errno != EAGAIN) ::usleep(5000);  // Out of descriptors, for now.
  } else if (which == 2) {
    ::send(connection.get(), greeting_.data(), greeting_.size(), MSG_NOSIGNAL);
  } else {
    listener_.connected(which == 0 ? Exit::gateway : Exit::broker, std::move(connection), dotted(peer));
  }
}

}  // namespace sandmoat::k8s
