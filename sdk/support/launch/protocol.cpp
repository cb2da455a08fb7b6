#include <netinet/in.h>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/launch_protocol.hpp>

namespace sandmoat::launch {

std::string versioned(std::string_view command) { return std::string(command) + "/" + std::to_string(version); }

std::vector<std::string> agent_command(int socket) {
  return {agent_guest, versioned("supervise"), std::to_string(socket)};
}

std::vector<std::string> sidecar_command(const std::string& sandbox, int socket, int release) {
  const std::string broker = "127.0.0.1:" + std::to_string(broker_port);
  return {sidecar_guest, versioned("sidecar"), sandbox, "/", broker, std::to_string(socket), std::to_string(release)};
}

std::vector<std::string> opening_exit(std::vector<std::string> command, std::uint16_t port, int socket) {
  command.insert(command.begin() + 1, {versioned("open-exit"), std::to_string(port), std::to_string(socket)});
  return command;
}

Fd listen_on_loopback(const char* name, std::uint16_t port) {
  Fd listener(checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), name));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  checked(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), name);
  checked(::listen(listener.get(), 1024), name);
  return listener;
}

}  // namespace sandmoat::launch
