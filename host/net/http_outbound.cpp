// The client that plugins use.
#include "core/rules.hpp"
#include "host/net/http_call.hpp"
#include "host/net/http_module.hpp"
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
    const bool relayed = !url.tls && is_proxied(url);
    Headers headers{{"Host", url.authority()}, {"User-Agent", "sandmoat/" SANDMOAT_VERSION}};
    if (relayed) authorize(headers);
    try {
      auto kept = spares_.take(origin);
      net::StreamSocket socket = kept ? *kept : open(url, std::min(timeout, connect_timeout), request.stop);
      const Poco::Timespan limit(std::chrono::microseconds(timeout).count());
      socket.setReceiveTimeout(limit);
      socket.setSendTimeout(limit);
      auto call = std::make_unique<Call>(
          socket, request.stop, [this, origin](const net::StreamSocket& spare) { spares_.keep(origin, spare); });
      Head head = call->exchange(request, (relayed ? origin : "") + request.target, std::move(headers));
      return {.status = head.status, .headers = std::move(head.headers), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      throw Error(code::unavailable, "cannot reach " + origin + ": " + error.displayText());
    }
  }

 private:
  [[nodiscard]] bool is_proxied(const Url& url) const {
    const HostPort& to = url.server;
    return !network_.proxy.host.empty() && !is_loopback(url) &&
           std::ranges::none_of(network_.pins, [&](const Pin& pin) { return core::host_matches(pin.host, to.host); }) &&
           std::ranges::none_of(network_.no_proxy,
                                [&](const auto& pattern) { return core::host_matches(pattern, to.host); });
  }

  void authorize(Headers& headers) const {
    if (!network_.proxy_authorization.empty()) headers["Proxy-Authorization"] = network_.proxy_authorization;
  }

  [[nodiscard]] net::StreamSocket reach(const HostPort& to, Duration limit) const {
    const auto pin =
        std::ranges::find_if(network_.pins, [&](const Pin& one) { return core::host_matches(one.host, to.host); });
    return dial(pin != network_.pins.end() && !pin->bits ? pin->address : unbracketed(to.host), to.port, limit);
  }

  net::StreamSocket open(const Url& url, Duration limit, const std::stop_token& stop) {
    const bool proxied = is_proxied(url);
    net::StreamSocket socket = reach(proxied ? network_.proxy : url.server, limit);
    if (!url.tls) return socket;
    if (proxied) {
      Headers headers{{"Host", url.server.text()}};
      authorize(headers);
      socket.setReceiveTimeout(Poco::Timespan(30, 0));
      Call call(socket, stop);
      if (const int status = call.exchange({.method = "CONNECT"}, url.server.text(), headers).status; status != 200) {
        throw Poco::IOException("the proxy answered " + std::to_string(status));
      }
    }
    return secure(socket, tls_, unbracketed(url.server.host), limit);
  }

  Network network_;
  net::Context::Ptr tls_;
  SpareConnections spares_;
};

}  // namespace

std::unique_ptr<HttpClient> outbound(const Network& network) { return std::make_unique<Outbound>(network); }

}  // namespace sandmoat::host::http
