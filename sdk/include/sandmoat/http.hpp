#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <sandmoat/rules.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat {

/// An http or https URL that the operator gave.
struct Url {
  bool tls = false;
  HostPort server;    ///< Its port is never 0.
  std::string path;   ///< With no trailing slash.
  std::string query;  ///< With no question mark.
  bool operator==(const Url&) const = default;
  /// As the Host header has it.
  [[nodiscard]] std::string authority() const { return server.port == (tls ? 443 : 80) ? server.host : server.text(); }
};

/// Names are lower case.
using Headers = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method;
  std::string target;  ///< The path and query, still percent-encoded.
  Headers headers;
  Reader* body = nullptr;  ///< Null when there is none. Valid until the response is returned.
  std::stop_token stop;    ///< Fires when nobody waits for the answer any more.
};

struct HttpResponse {
  int status = 200;
  Headers headers;
  std::unique_ptr<Reader> body;         ///< Null for none. It may be read later, on another thread.
  std::optional<std::uint64_t> length;  ///< Where it is known beforehand.
};

/// Reaches servers that the operator chose, as `[egress]` says. No address is refused, so a URL must never be a
/// sandbox's choice. It follows no redirect.
class HttpClient : public Interface {
 public:
  /// The request's target is the whole path and query. It throws `unavailable`, as the answer's body does, when the
  /// server fails or is silent for `timeout`.
  virtual HttpResponse send(const Url& server, const HttpRequest& request, Duration timeout) = 0;
};

}  // namespace sandmoat
