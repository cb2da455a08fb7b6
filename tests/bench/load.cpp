// Both ends of the gateway's benchmark. It is static, so that the same program runs inside a sandbox and outside.
//   load serve                          prints its port
//   load MODE PORT HOST:PORT AMOUNT     connects to 127.0.0.1:PORT, which is a proxy unless it is the server's own port
//   load MODE PORT HOST:PORT AMOUNT IP  connects to IP:PORT
// The server takes a TLS hello for a request too. So a tunnel passes the gateway's check of the server name, and nobody
// pays for cryptography, which would be the same for every contender.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <csignal>
#include <functional>
#include <iostream>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/rules.hpp>
#include <sandmoat/types.hpp>

#include "core/rules.hpp"
#include "tests/support/hello.hpp"

namespace {

using namespace sandmoat;
using Seconds = std::chrono::duration<double>;

const std::string small_answer = "HTTP/1.1 200 OK\r\nContent-Length: 128\r\n\r\n" + std::string(127, 'x') + "$";

in_addr target{htonl(INADDR_LOOPBACK)};

Fd tcp_socket(std::uint16_t port, int (*action)(int, const sockaddr*, socklen_t)) {
  Fd socket(checked(::socket(AF_INET, SOCK_STREAM, 0), "socket"));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = target};
  checked(action(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "the port");
  return socket;
}

// Calls `ready` for each descriptor that can be read, until it returns false.
struct Poller {
  Fd epoll{::epoll_create1(0)};

  void add(int fd) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    checked(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event), "epoll");
  }
  void run(int timeout, const std::function<bool(int)>& ready) const {
    for (std::array<epoll_event, 64> events{};;) {
      const int count = ::epoll_wait(epoll.get(), events.data(), events.size(), timeout);
      if (count == 0) throw std::runtime_error("nothing came");
      for (int i = 0; i < count; ++i) {
        if (!ready(events.at(static_cast<std::size_t>(i)).data.fd)) return;
      }
    }
  }
};

std::string_view receive(int fd) {
  static std::string buffer(1 * MiB, '\0');
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(0, ::read(fd, buffer.data(), buffer.size())))};
}

void serve() {
  const Fd listener = tcp_socket(0, ::bind);
  checked(::listen(listener.get(), 4096), "listen");
  sockaddr_in address{};
  socklen_t size = sizeof address;
  ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  std::cout << ntohs(address.sin_port) << std::endl;
  const std::string block(1 * MiB, 'x');
  const Poller poller;
  poller.add(listener.get());
  poller.run(-1, [&](int fd) {
    if (fd == listener.get()) {
      poller.add(checked(::accept(fd, nullptr, nullptr), "accept"));
    } else if (const std::string_view request = receive(fd); request.empty()) {
      ::close(fd);
    } else if (request.starts_with("more")) {
      while (write_all(fd, block) == 0) {
      }
    } else {
      write_all(fd, small_answer);
    }
    return true;
  });
}

class Client {
 public:
  Client(std::uint16_t port, HostPort server) : port_(port), server_(std::move(server)) {}

  // Answers in each second, with `width` connections at once.
  [[nodiscard]] double rate(bool tunnels, int width, Seconds length) const {
    const std::string get =
        "GET " + (direct() ? "" : "http://" + server_.text()) + "/ HTTP/1.1\r\nHost: " + server_.text() + "\r\n\r\n";
    const Poller poller;
    const auto open = [&] {
      const int fd = tcp_socket(port_, ::connect).release();
      poller.add(fd);
      write_all(fd, tunnels ? (direct() ? hello_ : connect_) : get);
    };
    for (int i = 0; i < width; ++i) open();
    long answers = 0;
    const auto end = std::chrono::steady_clock::now() + length;
    poller.run(10'000, [&](int fd) {
      const std::string_view piece = expect(fd);
      if (!piece.ends_with('$')) {
        if (tunnels) write_all(fd, hello_);
        return true;
      }
      ++answers;
      if (tunnels) {
        ::close(fd);
        open();
      } else {
        write_all(fd, get);
      }
      return std::chrono::steady_clock::now() < end;
    });
    return static_cast<double>(answers) / length.count();
  }

  // Megabytes in each second, down one tunnel.
  [[nodiscard]] double throughput(Seconds length) const {
    const Fd socket = tunnel();
    write_all(socket.get(), "more");
    std::size_t bytes = 0;
    for (const auto end = std::chrono::steady_clock::now() + length; std::chrono::steady_clock::now() < end;) {
      bytes += expect(socket.get()).size();
    }
    return static_cast<double>(bytes) / 1e6 / length.count();
  }

  // Holds tunnels open until stdin ends, and then shows that they all still work.
  void hold(int count) const {
    std::vector<Fd> held;
    held.reserve(static_cast<std::size_t>(count));
    while (std::ssize(held) < count) held.push_back(tunnel());
    std::cout << "open" << std::endl;
    std::cin.ignore(INT32_MAX);
    for (const Fd& socket : held) ask(socket, hello_);
  }

 private:
  [[nodiscard]] bool direct() const { return port_ == server_.port; }

  static std::string_view expect(int fd) {
    const std::string_view piece = receive(fd);
    if (piece.empty() || (piece.starts_with("HTTP") && piece.substr(9, 3) != "200")) {
      throw std::runtime_error("the answer was '" + std::string(piece.substr(0, 200)) + "'");
    }
    return piece;
  }
  static void ask(const Fd& socket, const std::string& request) {
    write_all(socket.get(), request);
    expect(socket.get());
  }
  [[nodiscard]] Fd tunnel() const {
    Fd socket = tcp_socket(port_, ::connect);
    if (!direct()) ask(socket, connect_);
    ask(socket, hello_);
    return socket;
  }

  std::uint16_t port_;
  HostPort server_;
  std::string hello_ = test::client_hello(server_.host);
  std::string connect_ = "CONNECT " + server_.text() + " HTTP/1.1\r\nHost: " + server_.text() + "\r\n\r\n";
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  const std::string& mode = arguments.at(0);
  if (mode == "serve") serve();
  if (arguments.size() > 4) target.s_addr = ::inet_addr(arguments[4].c_str());
  const Client client(static_cast<std::uint16_t>(std::stoi(arguments.at(1))),
                      core::parse_host_port(arguments.at(2)).value_or(HostPort()));
  const double amount = std::stod(arguments.at(3));
  if (mode == "requests") std::cout << client.rate(false, 16, Seconds(amount)) << '\n';
  if (mode == "tunnels") std::cout << client.rate(true, 8, Seconds(amount)) << '\n';
  if (mode == "bulk") std::cout << client.throughput(Seconds(amount)) << '\n';
  if (mode == "hold") client.hold(static_cast<int>(amount));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "load: " << error.what() << '\n';
  return 1;
}
