#pragma once

#include "host/net/message.hpp"
#include "host/net/socket.hpp"

namespace sandmoat::host::http {

/// A sandmoat server, as its client sees it.
struct Destination {
  std::string url;  ///< For messages.
  std::string host;
  std::uint16_t port = 0;
  SSL_CTX* tls = nullptr;  ///< Null for plain HTTP.
  std::string name;        ///< The name that its certificate must have.
};

/// Makes one call on a connection of its own, and holds no thread while it waits. It sets the headers that describe the
/// connection, and removes those of the answer. If the request has the header `upgrade`, it offers a WebSocket.
/// It throws `Unsent` if it cannot connect.
Task<Response> call_server(Destination server, Request request);

}  // namespace sandmoat::host::http
