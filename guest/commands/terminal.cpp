// Terminals that last across calls. Each has a keeper, which listens at an abstract socket of its name.
#include <sys/un.h>

#include <set>
#include <sstream>

#include <sandmoat/http_helpers.hpp>

#include "guest/commands/commands.hpp"
#include "guest/commands/keeper.hpp"

namespace sandmoat::guest::commands {
namespace {

constexpr std::string_view name_start = "sandmoat-terminal/";
constexpr std::size_t max_text = 64 * KiB;

// Binds or connects a new socket. Empty if that fails.
Fd at_name(const std::string& name, int (*act)(int, const sockaddr*, socklen_t)) {
  if (name.empty() || name.size() > 64 || percent_encode(name) != name) {
    throw Error(code::invalid, "a terminal's name is 1 to 64 letters, digits and -._");
  }
  Fd socket(checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = (std::string(name_start) + name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  return act(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 ? std::move(socket) : Fd();
}

std::string milliseconds_to_wait(const Arguments& arguments) {
  const auto seconds = whole_number(arguments.value("--wait", arguments.value("--until").empty() ? "5" : "30"));
  if (!seconds || *seconds > 600) throw Error(code::invalid, "--wait must be a whole number of seconds, up to 600");
  return std::to_string(*seconds * 1000);
}

void order(const Arguments& arguments, const char* verb, const std::string& text = "",
           std::vector<std::string> keys = {}) {
  keys.insert(keys.begin(), {verb, text, arguments.value("--until"), milliseconds_to_wait(arguments)});
  std::string packet;
  for (const std::string& field : keys) packet.append(field).push_back('\0');
  if (packet.size() > max_text) throw Error(code::too_large, "at most 64KiB can be typed at once");
  const Fd socket = at_name(arguments.word(0), ::connect);
  if (!socket) throw Error(code::not_found, "there is no terminal '" + arguments.word(0) + "'");
  send_with_fd(socket.get(), packet, -1);
  packet.resize(max_packet);
  const ssize_t size = ::read(socket.get(), packet.data(), packet.size());
  if (size <= 0) throw Error(code::not_found, "the terminal has been closed");
  packet.resize(static_cast<std::size_t>(size));
  if (packet.front() != '+') throw Error(code::invalid, packet.substr(1));
  print(packet.substr(1));
}

}  // namespace

void terminal_open(const Arguments& arguments) {
  milliseconds_to_wait(arguments);
  std::vector<std::string> argv(arguments.words.begin() + 1, arguments.words.end());
  if (argv.empty()) argv = {"sh", "-c", R"(command -v bash >/dev/null && PS1='\w\$ ' exec bash --norc; exec sh)"};
  {
    const Fd listener = at_name(arguments.word(0), ::bind);
    if (!listener) throw Error(code::conflict, "the terminal '" + arguments.word(0) + "' is open already");
    checked(::listen(listener.get(), 16), "listen");
    start_keeper(listener, std::move(argv));
  }
  order(arguments, "type");
}

void terminal_type(const Arguments& arguments) {
  std::vector<std::string> keys;
  for (const auto& [flag, value] : arguments.flags) {
    if (flag == "--key") keys.push_back(value);
  }
  if (keys.empty() && !arguments.has("--no-enter")) keys.emplace_back("enter");
  order(arguments, "type", arguments.word(1), std::move(keys));
}

void terminal_read(const Arguments& arguments) { order(arguments, "type"); }
void terminal_close(const Arguments& arguments) { order(arguments, "close"); }

void terminal_list(const Arguments& /*arguments*/) {
  std::istringstream sockets(read_file("/proc/net/unix", 16 * MiB).value_or(""));
  std::set<std::string> names;
  for (std::string word; sockets >> word;) {
    if (word.starts_with("@" + std::string(name_start))) names.insert(word.substr(1 + name_start.size()));
  }
  for (const std::string& name : names) print(tame(name) + "\n");
}

}  // namespace sandmoat::guest::commands
