#include "host/server/service_manager.hpp"

#include <sys/un.h>

#include "host/config/config.hpp"

namespace sandmoat::host {

// The protocol is one datagram. sd_notify(3) documents it for programs that do not want to load libsystemd.
void announce_ready_to_systemd() {
  constexpr std::string_view message = "READY=1";
  std::string path = variable("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  if (path.front() == '@') path.front() = '\0';
  path.copy(address.sun_path, path.size());
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ::sendto(socket.get(), message.data(), message.size(), MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace sandmoat::host
