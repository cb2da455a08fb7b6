#pragma once

#include "host/net/http_connections.hpp"
#include "host/net/message.hpp"

namespace sandmoat::host::http {

/// What a server's connections have in common.
struct ServerSettings {
  RequestHandler handler;
  Duration idle{};
  SSL_CTX* tls = nullptr;  ///< Null for plain HTTP.
  /// Told of a change in the number of requests whose answers have not yet been sent in full.
  std::function<void(int)> count_requests;
};

/// Answers a connection's requests, one after the other. It throws if the connection ends in any other way than
/// between two of them.
Task<> serve_connection(Connection* connection, const ServerSettings* server);

}  // namespace sandmoat::host::http
