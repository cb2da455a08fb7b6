#include "cli/forward/loopback_listener.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

Fd listen_on_loopback(std::uint16_t port, const std::string& advice) {
  Fd listener(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  const int on = 1;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) < 0 ||
      ::listen(listener.get(), 128) < 0) {
    throw Error(code::unavailable,
                "cannot listen on 127.0.0.1:" + std::to_string(port) + ": " + errno_text(errno) + "; " + advice);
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

}  // namespace

LoopbackListener::LoopbackListener(std::uint16_t port, const std::string& advice)
    : socket_(listen_on_loopback(port, advice)) {
  // Fail now on a kernel that cannot say who owns a socket, since every connection would be refused.
  describe_socket(end_of(socket_, ::getsockname), {});
}

std::uint16_t LoopbackListener::port() const { return ntohs(end_of(socket_, ::getsockname).sin_port); }

Fd LoopbackListener::accept() const {
  Fd connection(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  try {
    if (connection) require_own_user(connection);
  } catch (const Error& error) {
    say(std::string("refused a connection: ") + error.what());
    reset_on_close(connection);
    return {};
  }
  return connection;
}

void reset_on_close(const Fd& connection) {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(connection.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

}  // namespace sandmoat::cli
