// The clients of a sandmoat server: the command line, and a replica that passes a call to its peer.
#include <Poco/URI.h>

#include "host/net/http_async_call.hpp"
#include "host/net/http_call.hpp"
#include "host/net/http_module.hpp"
#include "host/net/http_spares.hpp"
#include "host/net/http_tls.hpp"
#include "host/net/websocket_codec.hpp"

namespace sandmoat::host::http {
namespace {

namespace net = Poco::Net;

Poco::URI parse_server_url(const std::string& text) {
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

Destination destination_of(const std::string& text, const Poco::URI& url, net::Context* tls, const Trust& trust) {
  return {text, url.getHost(), url.getPort(), tls != nullptr ? tls->sslContext() : nullptr,
          trust.name.empty() ? url.getHost() : trust.name};
}

// Poco's TLS sockets cannot read and write at once, so a WebSocket has a connection of the other kind.
HttpResponse open_websocket(const Destination& server, HttpRequest request, const std::string& key) {
  if (!key.empty()) request.headers.emplace("authorization", "Bearer " + key);
  request.headers.emplace("sec-websocket-version", "13");
  request.headers.emplace("sec-websocket-key", new_websocket_key());
  return call_blocking(std::bind_front(call_server, server), request);
}

// Making a context takes longer than a call does, and a replica's authorities seldom change.
net::Context::Ptr peer_context(const std::string& authorities) {
  static std::mutex mutex;
  static std::string latest_authorities;
  static net::Context::Ptr latest;
  const std::scoped_lock lock(mutex);
  if (!latest || authorities != latest_authorities) {
    latest = client_context(authorities, false);
    latest_authorities = authorities;
  }
  return latest;
}

}  // namespace

HttpHandler connect(const std::string& url_text, const std::string& key, const Trust& trust) {
  const Poco::URI url = parse_server_url(url_text);
  net::Context::Ptr tls =
      url.getScheme() == "https" ? client_context(trust.authorities, trust.authorities.empty()) : nullptr;
  const Destination server = destination_of(url_text, url, tls.get(), trust);
  std::string prefix = url.getPath();
  if (prefix.ends_with('/')) prefix.pop_back();

  const auto spares = std::make_shared<SpareConnections>();

  return [=](const HttpRequest& request) {
    if (request.headers.contains("upgrade")) {
      return open_websocket(server, {request.method, prefix + request.target, request.headers, nullptr, request.stop},
                            key);
    }
    Headers headers{{"Host", host_header(server.host, server.port)}, {"Connection", "Close"}};
    if (!key.empty()) headers["Authorization"] = "Bearer " + key;
    // Only a request that is safe to repeat asks for this, since a spare connection may be closing.
    const bool reuses = value_of(request.headers, "connection") == "keep-alive";
    Call::Keeper keep;
    if (reuses) keep = [spares](const net::StreamSocket& spare) { spares->keep("", spare); };
    std::unique_ptr<Call> call;
    try {
      std::optional<net::StreamSocket> socket = reuses ? spares->take("") : std::nullopt;
      if (!socket) {
        const net::StreamSocket plain = dial(server.host, server.port);
        socket = tls ? secure(plain, tls, server.name) : plain;
      }
      call = std::make_unique<Call>(*socket, request.stop, std::move(keep));
      Head head = call->exchange(request, prefix + request.target, std::move(headers));
      return HttpResponse{.status = head.status, .headers = std::move(head.headers), .body = std::move(call)};
    } catch (const Poco::Exception& error) {
      if (!call) throw unsent(url_text, error.displayText());
      throw Error(code::unavailable, "cannot reach the server at " + url_text + ": " + error.displayText());
    }
  };
}

Task<Response> pass(std::string address, Trust trust, Request request) {
  const std::string url = "https://" + address;
  net::Context::Ptr tls = peer_context(trust.authorities);
  const Destination peer = destination_of(url, parse_server_url(url), tls.get(), trust);
  co_return co_await call_server(peer, std::move(request));
}

}  // namespace sandmoat::host::http
