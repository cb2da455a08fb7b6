#include "host/net/http_call.hpp"

#include <netinet/tcp.h>

#include <sstream>

#include <Poco/Net/SecureStreamSocket.h>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

constexpr long connect_seconds = 10;
constexpr int max_interim_responses = 16;

}  // namespace

net::StreamSocket dial(const std::string& host, std::uint16_t port) {
  net::StreamSocket socket;
  socket.connect(net::SocketAddress(host, port), Poco::Timespan(connect_seconds, 0));
  socket.setNoDelay(true);
  // A call may be quiet for hours, but not because the server's machine has died.
  socket.setKeepAlive(true);
  socket.setOption(IPPROTO_TCP, TCP_KEEPIDLE, 10);
  socket.setOption(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  return socket;
}

net::StreamSocket secure(net::StreamSocket socket, const net::Context::Ptr& tls, const std::string& name) {
  socket.setReceiveTimeout(Poco::Timespan(connect_seconds, 0));  // For the handshake alone.
  net::SecureStreamSocket secured = net::SecureStreamSocket::attach(socket, name, tls);
  // Poco lets a handshake that has timed out finish later, and takes the lack of a certificate for a matching name.
  if (!secured.havePeerCertificate()) throw Poco::TimeoutException("the TLS handshake did not finish");
  secured.verifyPeerCertificate(name);
  secured.setReceiveTimeout(Poco::Timespan());
  return secured;
}

void Call::HangUp::operator()() const { ::shutdown(socket, SHUT_RDWR); }

Call::Call(const net::StreamSocket& connected, const std::stop_token& stop, Keeper keep)
    : HTTPSession(connected),
      stop_(stop),
      on_stop_(std::in_place, stop, HangUp{connected.impl()->sockfd()}),
      keep_(std::move(keep)) {}

Call::~Call() {
  on_stop_.reset();
  if (keep_ && reusable_ && (!body_ || body_->finished()) && buffered() == 0 && !stop_.stop_requested()) {
    keep_(detachSocket());
  }
}

const net::HTTPResponse& Call::exchange(net::HTTPRequest& header, const HttpRequest& request) {
  for (const auto& [name, value] : request.headers) header.set(name, value);
  if (request.body != nullptr && !header.hasContentLength()) header.setChunkedTransferEncoding(true);
  std::ostringstream text;
  header.write(text);
  send_all(socket(), text.view());
  bool sent = request.body == nullptr;
  try {
    // A server that refuses an upload says so at once, and then stops sending.
    sent = sent || send_body(socket(), *request.body, header.getChunkedTransferEncoding(),
                             [this] { return !wait_for(socket().impl()->sockfd(), POLLRDHUP, 0); });
  } catch (const Poco::Exception&) {  // NOLINT(bugprone-empty-catch): its answer, or the lack of one, says more.
  }
  for (int interim = 0; interim == 0 || response_.getStatus() < 200; ++interim) {
    if (interim > max_interim_responses) throw Poco::IOException("it gave no final answer");
    receive_head();
    if (response_.getStatus() == 101 && header.has("Sec-WebSocket-Key") && !keep_) return response_;
  }
  const int status = response_.getStatus();
  const bool tunnel = request.method == "CONNECT" && status == 200;
  if (request.method != "HEAD" && !tunnel && status != 204 && status != 304) {
    body_.emplace(static_cast<HTTPSession&>(*this), response_, code::unavailable).last_until_close(response_);
  }
  reusable_ = tunnel || (sent && response_.getKeepAlive());
  return response_;
}

void Call::receive_head() {
  std::string text;
  while (!text.ends_with("\r\n\r\n")) {
    const int byte = get();
    if (byte < 0 || text.size() > 64 * KiB) throw Poco::IOException("it gave no HTTP answer");
    text += static_cast<char>(byte);
  }
  std::istringstream input(text);
  response_.clear();
  response_.read(input);
}

}  // namespace sandmoat::host::http
