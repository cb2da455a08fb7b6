#pragma once

#include <arpa/inet.h>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::k8s {

inline Fd tcp_socket() {
  return Fd(checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
}

inline sockaddr_in socket_address(const std::string& address, std::uint16_t port) {
  sockaddr_in result{.sin_family = AF_INET, .sin_port = htons(port)};
  if (::inet_pton(AF_INET, address.c_str(), &result.sin_addr) != 1)
    throw Error(code::sandbox_failed, "'" + address + "' is not an IPv4 address");
  return result;
}

/// It does not wait, so a failure may show only at the first read or write.
inline Fd start_connecting(const std::string& address, std::uint16_t port) {
  const sockaddr_in peer = socket_address(address, port);
  Fd socket = tcp_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) < 0 && errno != EINPROGRESS) {
    const int failure = errno;
    throw Error(code::sandbox_failed, "cannot reach " + address + ": " + errno_text(failure));
  }
  return socket;
}

/// It waits for up to a second.
inline bool is_listening(const std::string& address, std::uint16_t port) {
  const sockaddr_in peer = socket_address(address, port);
  const Fd socket = tcp_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) < 0 && errno != EINPROGRESS)
    return false;
  return wait_for(socket.get(), POLLOUT, 1000) && !wait_for(socket.get(), 0, 0);
}

}  // namespace sandmoat::k8s
