#include "tools.hpp"

#include <netinet/in.h>

#include <future>
#include <latch>
#include <random>
#include <thread>

namespace sandmoat::conformance {

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return "";
}

bool eventually(const std::function<bool()>& check, Duration limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!check()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

int at_once(int count, const std::function<bool(int)>& work) {
  std::latch start(count);
  std::vector<std::future<bool>> results(static_cast<std::size_t>(count));
  for (int i = 0; auto& result : results) {
    result = std::async(std::launch::async, [&, number = i++] {
      start.arrive_and_wait();
      return work(number);
    });
  }
  int agreed = 0;
  for (auto& result : results) agreed += result.get() ? 1 : 0;
  return agreed;
}

std::string unique(const std::string& prefix) {
  std::random_device random;
  return prefix + "-" + std::to_string(random()) + std::to_string(random() % 10'000);
}

bool can(const Descriptor& plugin, std::string_view capability) {
  return std::ranges::count(plugin.capabilities, capability) > 0;
}

Listener::Listener() : socket(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  checked(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
  checked(::listen(socket.get(), 128), "listen");
  checked(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  port = ntohs(address.sin_port);
}

std::pair<Fd, Fd> Listener::connection() const {
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Fd near(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  checked(::connect(near.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
  Fd far(checked(::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
  return {std::move(near), std::move(far)};
}

}  // namespace sandmoat::conformance
