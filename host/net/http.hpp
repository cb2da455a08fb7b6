#pragma once

#include <functional>
#include <memory>
#include <string>

#include <sandmoat/egress.hpp>
#include <sandmoat/http_helpers.hpp>

#include "host/net/message.hpp"

namespace sandmoat::host {

/// Answers a request, in this process or across the network. It may be called from several threads at once.
/// The body of a 101 is a `Stream`, which crosses the network as a WebSocket.
using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

/// The certificate chain and key that a server shows now. It is asked at each handshake.
using Credentials = std::function<KeyPair()>;

/// Whom an https client believes. With no `authorities`, which are PEM, it is the system's CAs.
struct Trust {
  std::string authorities;
  std::string name;  ///< The name that the server must have, if not the URL's.
};

/// A request failed before any of it was sent.
class __attribute__((visibility("default"))) Unsent : public Error {
 public:
  using Error::Error;
};

/// Destroying it closes its connections, and waits for the handlers.
class HttpServer : public Interface {
 public:
  [[nodiscard]] virtual std::uint16_t port() const = 0;
  /// The handler, and the bodies of its responses, are awaited on the one event loop of all servers.
  virtual void start(RequestHandler handler) = 0;
  /// Refuses new connections.
  virtual void close() = 0;
};

/// HTTP between the API and its clients, and from services to their servers.
struct HttpModule {
  static constexpr const char* file = "http.so";
  static constexpr const char* symbol = "sandmoat_http";

  const char* version;
  /// Binds the port. A transfer may take any time, but ends when nothing has moved for `idle`. With no
  /// `credentials` it speaks plain HTTP.
  std::unique_ptr<HttpServer> (*listen)(const std::string& host, std::uint16_t port, Duration idle,
                                        Credentials credentials);
  /// Throws unless a server could show these.
  void (*check)(const KeyPair& pair);
  /// Sends requests to the server at `url`, with `key` unless that is empty.
  HttpHandler (*connect)(const std::string& url, const std::string& key, const Trust& trust);
  /// Passes a call that a server got to the replica at `address`, which is HOST:PORT, over TLS. The response is fit to
  /// be that server's own. Throws `Unsent` if no connection was made, in which case the request's body is unread.
  /// The task and the response's body may be awaited on any scheduler, and hold no thread while they wait.
  Task<Response> (*pass)(std::string address, Trust trust, Request request);
  std::unique_ptr<HttpClient> (*outbound)(const Network& network);
};

}  // namespace sandmoat::host
