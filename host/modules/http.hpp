#pragma once

#include <functional>
#include <memory>
#include <string>

#include <sandmoat/http.hpp>

namespace sandmoat::host {

/// Answers a request, in this process or across the network. It may be called from several threads at once.
using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

/// Destroying it closes its connections, and waits for the handlers.
class HttpServer : public Interface {
 public:
  [[nodiscard]] virtual std::uint16_t port() const = 0;
  virtual void start(HttpHandler handler) = 0;
};

/// HTTP between the API and its clients, by Poco.
struct HttpModule {
  static constexpr const char* file = "http.so";
  static constexpr const char* symbol = "sandmoat_http";
  static constexpr int max_connections = 1024;

  const char* version;
  /// Binds the port. A transfer may take any time, but ends when nothing has moved for `idle`.
  std::unique_ptr<HttpServer> (*listen)(const std::string& host, std::uint16_t port, Duration idle);
  /// Sends requests to the server at `url`, with `key`.
  HttpHandler (*connect)(const std::string& url, const std::string& key);
};

}  // namespace sandmoat::host
