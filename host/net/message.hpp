#pragma once

#include <sandmoat/http.hpp>

#include "host/async/body.hpp"

/// HTTP as the API's server and its handlers see it. Unlike the SDK's messages, these have bodies that are awaited.
namespace sandmoat::host {

struct Request {
  std::string method;
  std::string target;  ///< The path and query, still percent-encoded.
  Headers headers;
  Body* body = nullptr;  ///< Null when there is none. Valid until the response is returned.
  std::stop_token stop;  ///< Fires when nobody waits for the answer, or for its body, any more.
  std::string source;    ///< The address that it came from. Empty for a request of this process's own.
};

struct Response {
  int status = 200;
  Headers headers;
  std::string text;                     ///< The whole body, unless there is `body`.
  std::unique_ptr<Body> body;           ///< That of a 101 is a `Duplex`, which crosses the network as a WebSocket.
  std::optional<std::uint64_t> length;  ///< Of `body` if known, or of the body that HEAD leaves out.
};

/// It is started on an event loop, so it moves to a `Lane` before it blocks. It does not throw.
using RequestHandler = std::function<Task<Response>(Request)>;

/// Calls a handler on this thread, for a client in the same process.
HttpResponse call_blocking(const RequestHandler& handler, const HttpRequest& request);

}  // namespace sandmoat::host
