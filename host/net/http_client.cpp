// The client of a sandmoat server.
#include <Poco/Net/SSLException.h>
#include <Poco/URI.h>

#include "host/net/http_call.hpp"
#include "host/net/http_spares.hpp"
#include "host/net/http_tls.hpp"
#include "host/net/websocket.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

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

// A peer's request has its client's key, which `Call` puts in place of this one.
void offer_websocket(net::HTTPRequest& header) {
  header.set("Connection", "Upgrade");
  header.set("Sec-WebSocket-Version", "13");
  header.set("Sec-WebSocket-Key", WebSocket::new_key());
}

class UpgradedCall : public WebSocket {
 public:
  explicit UpgradedCall(std::unique_ptr<Call> call)
      : WebSocket(call->session(), Side::client, forever), call_(std::move(call)) {}

 private:
  std::unique_ptr<Call> call_;
};

}  // namespace

HttpHandler connect(const std::string& url_text, const std::string& key, const Trust& trust) {
  const Poco::URI url = parse_url(url_text);
  const net::Context::Ptr tls =
      url.getScheme() == "https" ? client_context(trust.authorities, trust.authorities.empty()) : nullptr;
  const std::string server_name = trust.name.empty() ? url.getHost() : trust.name;
  std::string prefix = url.getPath();
  if (prefix.ends_with('/')) prefix.pop_back();

  const auto spares = std::make_shared<SpareConnections>();

  return [=](const HttpRequest& request) {
    net::HTTPRequest header(request.method, prefix + request.target, net::HTTPMessage::HTTP_1_1);
    header.setHost(url.getHost(), url.getPort());
    header.setKeepAlive(false);
    if (!key.empty()) header.set("Authorization", "Bearer " + key);
    if (request.headers.contains("upgrade")) offer_websocket(header);
    // Only a request that is safe to repeat asks for this, since a spare connection may be closing.
    const bool reuses = value_of(request.headers, "connection") == "keep-alive";
    Call::Keeper keep;
    if (reuses) keep = [spares](const net::StreamSocket& spare) { spares->keep("", spare); };
    std::unique_ptr<Call> call;
    try {
      std::optional<net::StreamSocket> socket = reuses ? spares->take("") : std::nullopt;
      if (!socket) {
        const net::StreamSocket plain = dial(url.getHost(), url.getPort());
        socket = tls ? secure(plain, tls, server_name) : plain;
      }
      call = std::make_unique<Call>(*socket, request.stop, std::move(keep));
      const net::HTTPResponse& response = call->exchange(header, request);
      if (response.getStatus() == 101)
        return HttpResponse{.status = 101, .body = std::make_unique<UpgradedCall>(std::move(call))};
      return HttpResponse{.status = response.getStatus(), .headers = headers_of(response), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      const std::string message = "cannot reach the server at " + url_text + ": " + error.displayText();
      const bool distrusted = dynamic_cast<const net::CertificateValidationException*>(&error) != nullptr ||
                              message.find("certificate verify failed") != std::string::npos;
      if (!call) throw Unsent(distrusted ? code::unauthorized : code::unavailable, message);
      throw Error(code::unavailable, message);
    }
  };
}

}  // namespace sandmoat::host::http
