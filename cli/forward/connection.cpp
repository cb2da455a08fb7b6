#include "cli/forward/connection.hpp"

#include <sys/socket.h>

#include "cli/forward/loopback_listener.hpp"
#include "cli/terminal.hpp"

namespace sandmoat::cli {

ForwardedConnection::ForwardedConnection(const Client& client, std::string target, Fd local)
    : local_(std::move(local)),
      work_(std::async(std::launch::async, [this, &client, route = std::move(target)] { relay(client, route); })) {}

ForwardedConnection::~ForwardedConnection() {
  if (!is_done()) abort();
  work_.wait();
}

void ForwardedConnection::abort() {
  reset_on_close(local_);
  stop_.request_stop();
  ::shutdown(local_.get(), SHUT_RD);
}

void ForwardedConnection::send_outward(std::string_view bytes) {
  while (!bytes.empty() && !stop_.stop_requested()) {
    if (!wait_for(local_.get(), POLLOUT, 100)) continue;
    const ssize_t sent = ::send(local_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) stop_.request_stop();
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
  if (!bytes.empty()) throw Error(code::unavailable, "the local connection has gone");
}

void ForwardedConnection::relay(const Client& client, const std::string& target) {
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
  abort();
}

void ForwardedConnection::send_inward(Stream& inside) {
  bool inside_reads = true;
  try {
    FdReader reader(local_.get(), "the local connection");
    for_each_piece(reader, [&](std::string_view piece) {
      try {
        if (inside_reads) inside.write(piece);
      } catch (const Error&) {
        inside_reads = false;
      }
    });
    if (inside_reads && !stop_.stop_requested()) inside.close_write();
  } catch (const Error&) {
    stop_.request_stop();
  }
}

}  // namespace sandmoat::cli
