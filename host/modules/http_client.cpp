#include <netinet/tcp.h>

#include <sstream>

#include <Poco/Net/HTTPClientSession.h>
#include <Poco/Net/HTTPRequest.h>
#include <Poco/Net/HTTPResponse.h>
#include <Poco/Net/SecureStreamSocket.h>
#include <Poco/URI.h>

#include <sandmoat/fd.hpp>

#include "host/modules/http_body.hpp"
#include "host/modules/http_tls.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

constexpr long connect_seconds = 10;

net::StreamSocket dial(const Poco::URI& url, const net::Context::Ptr& tls, const std::string& name) {
  net::StreamSocket socket;
  socket.connect(net::SocketAddress(url.getHost(), url.getPort()), Poco::Timespan(connect_seconds, 0));
  socket.setNoDelay(true);
  // A call may be quiet for hours, but not because the server's machine has died.
  socket.setKeepAlive(true);
  socket.setOption(IPPROTO_TCP, TCP_KEEPIDLE, 10);
  socket.setOption(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  if (!tls) return socket;
  socket.setReceiveTimeout(Poco::Timespan(connect_seconds, 0));  // For the handshake alone.
  net::SecureStreamSocket secure = net::SecureStreamSocket::attach(socket, name, tls);
  secure.verifyPeerCertificate(name);
  secure.setReceiveTimeout(Poco::Timespan());
  return secure;
}

// One request on a connection of its own, and then the body of its response.
class Call : public Reader, private net::HTTPSession {
 public:
  Call(const net::StreamSocket& connected, const std::stop_token& stop)
      : HTTPSession(connected), on_stop_(stop, HangUp{connected.impl()->sockfd()}) {}

  void send(const net::HTTPRequest& header, Reader* body) {
    std::ostringstream text;
    header.write(text);
    send_all(socket(), text.view());
    if (body == nullptr) return;
    try {
      // A server that refuses an upload says so at once, and then stops sending.
      send_body(socket(), *body, header.getChunkedTransferEncoding(),
                [this] { return !wait_for(socket().impl()->sockfd(), POLLRDHUP, 0); });
    } catch (const Poco::Exception&) {  // NOLINT(bugprone-empty-catch): its answer, or the lack of one, says more.
    }
  }

  net::HTTPResponse& receive() {
    std::string text;
    while (!text.ends_with("\r\n\r\n")) {
      const int byte = get();
      if (byte < 0 || text.size() > 64 * KiB) throw Poco::IOException("it gave no HTTP answer");
      text += static_cast<char>(byte);
    }
    std::istringstream input(text);
    response_.read(input);
    body_.emplace(static_cast<HTTPSession&>(*this), response_, code::unavailable);
    return response_;
  }

  std::size_t read(std::span<char> buffer) override { return body_ ? body_->read(buffer) : 0; }

 private:
  using HTTPSession::read;
  struct HangUp {
    int socket;
    void operator()() const { ::shutdown(socket, SHUT_RDWR); }
  };

  std::stop_callback<HangUp> on_stop_;
  net::HTTPResponse response_;
  std::optional<BodyReader> body_;
};

Poco::URI parse_url(const std::string& text) {
  try {
    Poco::URI url(text);
    if ((url.getScheme() == "http" || url.getScheme() == "https") && !url.getHost().empty() &&
        url.getUserInfo().empty()) {
      return url;
    }
  } catch (const Poco::SyntaxException&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  throw Error(code::invalid, "the server's URL must look like http://127.0.0.1:7800");
}

}  // namespace

HttpHandler connect(const std::string& url_text, const std::string& key, const Trust& trust) {
  const Poco::URI url = parse_url(url_text);
  const net::Context::Ptr tls = url.getScheme() == "https" ? client_context(trust.authorities) : nullptr;
  const std::string server_name = trust.name.empty() ? url.getHost() : trust.name;
  std::string prefix = url.getPath();
  if (prefix.ends_with('/')) prefix.pop_back();

  return [=](const HttpRequest& request) {
    net::HTTPRequest header(request.method, prefix + request.target, net::HTTPMessage::HTTP_1_1);
    header.setHost(url.getHost(), url.getPort());
    header.setKeepAlive(false);
    if (!key.empty()) header.set("Authorization", "Bearer " + key);
    for (const auto& [name, value] : request.headers) header.set(name, value);
    if (request.body != nullptr && !header.hasContentLength()) header.setChunkedTransferEncoding(true);
    std::unique_ptr<Call> call;
    try {
      call = std::make_unique<Call>(dial(url, tls, server_name), request.stop);
      call->send(header, request.body);
      const net::HTTPResponse& response = call->receive();
      return HttpResponse{.status = response.getStatus(), .headers = headers_of(response), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      const std::string message = "cannot reach the server at " + url_text + ": " + error.displayText();
      if (!call) throw Unsent(code::unavailable, message);
      throw Error(code::unavailable, message);
    }
  };
}

}  // namespace sandmoat::host::http
