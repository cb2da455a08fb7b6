#include "listener.hpp"

#include <sys/eventfd.h>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::postgres {
namespace {

constexpr int retry_ms = 500;

// Returns when the connection breaks, or `wake` can be read.
void follow(PGconn* handle, const Fd& wake, const std::function<void(const std::string&)>& take) {
  while (::PQconsumeInput(handle) == 1) {
    while (const std::unique_ptr<PGnotify, decltype(&::PQfreemem)> news{::PQnotifies(handle), ::PQfreemem}) {
      take(news->extra);
    }
    std::array<pollfd, 2> events{pollfd{.fd = ::PQsocket(handle), .events = POLLIN},
                                 pollfd{.fd = wake.get(), .events = POLLIN}};
    if (::poll(events.data(), events.size(), -1) > 0 && events[1].revents != 0) return;
  }
}

}  // namespace

std::jthread listen(const Address& address, Host& host, std::function<void(const std::string&)> take) {
  Fd wake(checked(::eventfd(0, EFD_CLOEXEC), "eventfd"));
  return std::jthread([&address, &host, take = std::move(take), wake = std::move(wake)](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
    do {
      try {
        PostgresConnection connection(address);
        connection.execute("LISTEN " + std::string(channel));
        follow(connection.handle(), wake, take);
      } catch (const Error& error) {
        host.log(LogLevel::debug, std::string("listening for other hosts: ") + error.what());
      }
    } while (!wait_for(wake.get(), POLLIN, retry_ms));
  });
}

}  // namespace sandmoat::postgres
