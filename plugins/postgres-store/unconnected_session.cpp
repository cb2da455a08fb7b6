#include "unconnected_session.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <thread>

#include <Poco/Data/PostgreSQL/Connector.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/random.hpp>
#include <sandmoat/scope_guard.hpp>

namespace sandmoat::postgres {
namespace {

// Answers this process's startup message with AuthenticationOk and ReadyForQuery. Ends when `listener` is shut down.
void greet_own_process(int listener) {
  using namespace std::string_view_literals;
  constexpr auto greeting = "R\0\0\0\10\0\0\0\0Z\0\0\0\5I"sv;
  while (true) {
    const Fd client(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (client.get() < 0) return;
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.pid != ::getpid()) continue;
    std::array<char, 4096> startup{};
    if (::recv(client.get(), startup.data(), startup.size(), 0) <= 0) return;
    ::send(client.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
  }
}

}  // namespace

Poco::Data::Session unconnected_session() {
  // The name is abstract, so that no folder needs to be writable.
  const std::string host = random_name("sandmoat-");
  const std::string name = '\0' + host + "/.s.PGSQL.1";
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(std::data(address.sun_path), sizeof address.sun_path);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  const Fd listener(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  checked(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), size), "bind");
  checked(::listen(listener.get(), SOMAXCONN), "listen");
  const std::jthread greeter(greet_own_process, listener.get());
  const ScopeGuard stop_greeter([&] { ::shutdown(listener.get(), SHUT_RDWR); });

  // Each of these is given so that libpq does not take it from the environment.
  Poco::Data::Session session(Poco::Data::PostgreSQL::Connector().createSession(
      "host=@" + host +
      " hostaddr='' port=1 user=none dbname=none password=none options='' requirepeer='' connect_timeout=5"
      " sslmode=disable gssencmode=disable channel_binding=disable target_session_attrs=any"));
  session.close();
  return session;
}

}  // namespace sandmoat::postgres
