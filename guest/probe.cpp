#include "guest/probe.hpp"

#include <algorithm>

#include <sandmoat/descriptors.hpp>

#include "guest/address.hpp"

namespace sandmoat::guest {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

// Several connections are tried, so that a lost packet or a stopping replica is not mistaken for a network policy.
constexpr int attempts = 4;
constexpr auto gateway_limit = 500ms;
constexpr auto least_silence = 100ms;

std::vector<Fd> dial(const std::string& text) {
  const sockaddr_in address = parse_address(text);
  std::vector<Fd> sockets;
  for (int i = 0; i < attempts; ++i) {
    Fd socket(checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
        errno == EINPROGRESS) {
      sockets.push_back(std::move(socket));
    }
  }
  return sockets;
}

// Whether one connects before all have failed or `limit` has passed. It looks once more after the limit, since this
// process may have been kept from running until then.
bool any_connects(std::vector<Fd> sockets, steady_clock::duration limit) {
  const auto end = steady_clock::now() + limit;
  for (bool late = false; !late && !sockets.empty();) {
    late = steady_clock::now() >= end;
    wait_for(sockets.front().get(), POLLOUT, late ? 0 : 5);
    for (Fd& socket : sockets) {
      if (!wait_for(socket.get(), POLLOUT, 0)) continue;
      int failure = 0;
      socklen_t size = sizeof failure;
      checked(::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &failure, &size), "getsockopt");
      if (failure == 0) return true;
      socket.reset();
    }
    std::erase_if(sockets, [](const Fd& socket) { return !socket; });
  }
  return false;
}

}  // namespace

// The gateway is tried before and after the canary. Otherwise an outage could be mistaken for the canary being blocked.
wire::Reach probe(const wire::Probe& request) {
  const auto began = steady_clock::now();
  if (!any_connects(dial(request.gateway), gateway_limit)) return {};
  const auto silence = std::clamp<steady_clock::duration>((steady_clock::now() - began) * 10, least_silence, 2s);
  const bool canary = any_connects(dial(request.canary), silence);
  return {.gateway = any_connects(dial(request.gateway), gateway_limit), .canary = canary};
}

}  // namespace sandmoat::guest
