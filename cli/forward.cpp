#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <future>
#include <list>

#include <sandmoat/streams.hpp>

#include "cli/errand.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host::cli {
namespace {

constexpr std::size_t max_forwarded = 256;

struct Ports {
  std::uint16_t local = 0;
  std::uint16_t inside = 0;
};

Ports read_ports(const std::string& text) {
  const auto parts = split(text, ':');
  const std::int64_t local = parts.empty() ? -1 : whole_number(parts.front()).value_or(-1);
  const std::int64_t inside = parts.empty() ? -1 : whole_number(parts.back()).value_or(-1);
  if (parts.size() > 2 || local < 0 || inside < 1 || std::max(local, inside) > UINT16_MAX) {
    throw Error(code::invalid, quote(text) + " is not PORT or LOCAL:PORT, such as 8000 or 9000:8000");
  }
  return {static_cast<std::uint16_t>(local), static_cast<std::uint16_t>(inside)};
}

Fd listen_on_loopback(const Ports& ports) {
  Fd listener(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  const int on = 1;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(ports.local), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) < 0 ||
      ::listen(listener.get(), 128) < 0) {
    throw Error(code::unavailable, "cannot listen on 127.0.0.1:" + std::to_string(ports.local) + ": " +
                                       errno_text(errno) + "; 0:" + std::to_string(ports.inside) +
                                       " takes a free port");
  }
  return listener;
}

// What the kernel knows of the TCP socket at `from` that is connected to `to`, or else of one that listens at `from`.
// It also finds an IPv6 socket that uses these addresses in their mapped form.
inet_diag_msg describe_socket(const sockaddr_in& from, const sockaddr_in& to) {
  const std::string what = "cannot ask the kernel's sock_diag who owns a socket";
  const Fd kernel(checked(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG), what));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.body = {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP, .idiag_states = UINT32_MAX};
  request.body.id = {.idiag_sport = from.sin_port,
                     .idiag_dport = to.sin_port,
                     .idiag_src = {from.sin_addr.s_addr},
                     .idiag_dst = {to.sin_addr.s_addr},
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  checked(::send(kernel.get(), &request, sizeof request, 0), what);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const ssize_t size = checked(::recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT), what);
  if (size != sizeof reply || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
    throw Error(code::unavailable, "the kernel's sock_diag does not say who owns a socket");
  return reply.body;
}

// Either end of a socket, by `getsockname` or `getpeername`.
sockaddr_in end_of(const Fd& socket, decltype(::getsockname)& ask) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  checked(ask(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "the local connection");
  return address;
}

// Throws unless this user made the connection.
void require_own_user(const Fd& connection) {
  const sockaddr_in ours = end_of(connection, ::getsockname);
  const inet_diag_msg peer = describe_socket(end_of(connection, ::getpeername), ours);
  // This fails if the connection was reset meanwhile, after which its port may have gone to another user's socket.
  end_of(connection, ::getpeername);
  // The kernel may give root as the owner of any socket that has been closed.
  if (peer.id.idiag_dport != ours.sin_port || (peer.idiag_inode == 0 && peer.idiag_uid == 0))
    throw Error(code::not_granted, "it was closed before its user could be told");
  if (peer.idiag_uid != ::geteuid())
    throw Error(code::not_granted,
                "it is from the user " + std::to_string(peer.idiag_uid) + ", who did not start this command");
}

// Closing then resets the connection, so that half an answer, or none, cannot pass for a whole one.
void reset_on_close(const Fd& connection) {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(connection.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

// Empty if nobody is waiting, or if the connection is refused.
Fd accept_own_user(const Fd& listener) {
  Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  try {
    if (connection) require_own_user(connection);
  } catch (const Error& error) {
    say(std::string("refused a connection: ") + error.what());
    reset_on_close(connection);
    return {};
  }
  return connection;
}

// One local connection, joined to the port inside until either side is done.
class Forwarded : public Interface {
 public:
  Forwarded(const Client& client, std::string target, Fd local)
      : local_(std::move(local)),
        work_(std::async(std::launch::async, [this, &client, route = std::move(target)] { join(client, route); })) {}
  ~Forwarded() override {
    if (!is_done()) break_off();
    work_.wait();
  }

  [[nodiscard]] bool is_done() const { return work_.wait_for(Duration(0)) == std::future_status::ready; }

 private:
  void break_off() {
    reset_on_close(local_);
    stop_.request_stop();
    ::shutdown(local_.get(), SHUT_RD);
  }

  void send_outward(std::string_view bytes) {
    while (!bytes.empty() && !stop_.stop_requested()) {
      if (!wait_for(local_.get(), POLLOUT, 100)) continue;
      const ssize_t sent = ::send(local_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0 && errno != EAGAIN) stop_.request_stop();
      bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    }
    if (!bytes.empty()) throw Error(code::unavailable, "the local connection has gone");
  }

  void join(const Client& client, const std::string& target) {
    HttpResponse response;
    std::jthread inward;
    try {
      response = client.send({"GET", target, {{"upgrade", "websocket"}}, nullptr, stop_.get_token()});
      auto* inside = dynamic_cast<Stream*>(response.body.get());
      if (inside == nullptr) throw Error(code::unavailable, "the server did not open a WebSocket");
      inward = std::jthread([this, inside] { send_inward(*inside); });
      for_each_piece(*inside, [&](std::string_view piece) { send_outward(piece); });
      ::shutdown(local_.get(), SHUT_WR);
      return;
    } catch (const Error& error) {
      if (!stop_.stop_requested()) say(error.what());
    }
    break_off();
  }

  void send_inward(Stream& inside) {
    bool listens = true;
    try {
      FdReader reader(local_.get(), "the local connection");
      for_each_piece(reader, [&](std::string_view piece) {
        try {
          if (listens) inside.write(piece);
        } catch (const Error&) {
          listens = false;
        }
      });
      if (listens && !stop_.stop_requested()) inside.close_write();
    } catch (const Error&) {
      stop_.request_stop();
    }
  }

  Fd local_;
  std::stop_source stop_;
  std::future<void> work_;
};

}  // namespace

int forward_command(const Options& options) {
  Ports ports = read_ports(options.words.at(0));
  const Interruption interruption;
  const Client client(options, Reach::server);
  const std::string run = run_path(options.run);
  Json record = client.call("GET", run);
  if (!record.at("end_reason").is_null()) return report_ending(record);
  const Fd listener = listen_on_loopback(ports);
  describe_socket(end_of(listener, ::getsockname), {});  // A kernel that cannot answer would have everyone refused.
  ports.local = ntohs(end_of(listener, ::getsockname).sin_port);
  const std::string address = "127.0.0.1:" + std::to_string(ports.local);
  print((options.json ? to_text({{"run", options.run}, {"port", ports.inside}, {"address", address}}) : address) +
        "\n");
  say("forwarding " + address + " to port " + std::to_string(ports.inside) + " of " + options.run + "; Ctrl-C stops");

  std::list<Forwarded> connections;
  for (auto looked = std::chrono::steady_clock::now(); !interruption.status();) {
    connections.remove_if([](const Forwarded& connection) { return connection.is_done(); });
    // At the limit, further connections wait to be accepted.
    const bool has_room = connections.size() < max_forwarded;
    if (wait_for(listener.get(), has_room ? POLLIN : 0, 100)) {
      Fd local = accept_own_user(listener);
      if (local) connections.emplace_back(client, run + "/ports/" + std::to_string(ports.inside), std::move(local));
    }
    if (std::chrono::steady_clock::now() < looked + std::chrono::seconds(1)) continue;
    looked = std::chrono::steady_clock::now();
    try {
      record = client.call("GET", run, {}, interruption.token());
    } catch (const Error& error) {
      if (error.code() != code::unavailable) throw;  // A server that is away for a moment costs no listener.
    }
    if (!record.at("end_reason").is_null()) return report_ending(record);
  }
  return interruption.status().value_or(0);
}

}  // namespace sandmoat::host::cli
