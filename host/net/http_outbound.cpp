// The client that services use.
#include "host/net/http_call.hpp"
#include "host/net/http_spares.hpp"
#include "host/net/http_tls.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

class Outbound : public HttpClient {
 public:
  explicit Outbound(Network network) : network_(std::move(network)), tls_(client_context(network_.authorities, true)) {}

  HttpResponse send(const Url& url, const HttpRequest& request, Duration timeout) override {
    const std::string origin = (url.tls ? "https://" : "http://") + url.server.text();
    const bool relayed = !url.tls && is_proxied(url.server);
    net::HTTPRequest header(request.method, (relayed ? origin : "") + request.target, net::HTTPMessage::HTTP_1_1);
    header.set("Host", url.authority());
    header.set("User-Agent", "sandmoat/" SANDMOAT_VERSION);
    if (relayed) authorize(header);
    try {
      auto kept = spares_.take(origin);
      net::StreamSocket socket = kept ? *kept : open(url, request.stop);
      const Poco::Timespan limit(std::chrono::microseconds(timeout).count());
      socket.setReceiveTimeout(limit);
      socket.setSendTimeout(limit);
      auto call = std::make_unique<Call>(
          socket, request.stop, [this, origin](const net::StreamSocket& spare) { spares_.keep(origin, spare); });
      const net::HTTPResponse& response = call->exchange(header, request);
      return {.status = response.getStatus(), .headers = headers_of(response), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      throw Error(code::unavailable, "cannot reach " + origin + ": " + error.displayText());
    }
  }

 private:
  [[nodiscard]] bool is_proxied(const HostPort& to) const {
    const bool here =
        to.host == "localhost" || to.host == "[::1]" || (is_address(to.host) && to.host.starts_with("127."));
    return !network_.proxy.host.empty() && !here &&
           std::ranges::none_of(network_.pins, [&](const Pin& pin) { return host_matches(pin.host, to.host); }) &&
           std::ranges::none_of(network_.no_proxy, [&](const auto& pattern) { return host_matches(pattern, to.host); });
  }

  void authorize(net::HTTPRequest& header) const {
    if (!network_.proxy_authorization.empty()) header.set("Proxy-Authorization", network_.proxy_authorization);
  }

  [[nodiscard]] net::StreamSocket reach(const HostPort& to) const {
    const auto pin =
        std::ranges::find_if(network_.pins, [&](const Pin& one) { return host_matches(one.host, to.host); });
    return dial(pin != network_.pins.end() && !pin->bits ? pin->address : unbracketed(to.host), to.port);
  }

  net::StreamSocket open(const Url& url, const std::stop_token& stop) {
    const bool proxied = is_proxied(url.server);
    net::StreamSocket socket = reach(proxied ? network_.proxy : url.server);
    if (!url.tls) return socket;
    if (proxied) {
      net::HTTPRequest header("CONNECT", url.server.text(), net::HTTPMessage::HTTP_1_1);
      header.set("Host", url.server.text());
      authorize(header);
      socket.setReceiveTimeout(Poco::Timespan(30, 0));
      Call call(socket, stop, [](const net::StreamSocket& /*left open*/) {});
      if (const int status = call.exchange(header, {.method = "CONNECT"}).getStatus(); status != 200) {
        throw Poco::IOException("the proxy answered " + std::to_string(status));
      }
    }
    return secure(socket, tls_, unbracketed(url.server.host));
  }

  Network network_;
  net::Context::Ptr tls_;
  SpareConnections spares_;
};

}  // namespace

std::unique_ptr<HttpClient> outbound(const Network& network) { return std::make_unique<Outbound>(network); }

}  // namespace sandmoat::host::http
