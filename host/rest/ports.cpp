#include "host/control/ports.hpp"

#include <sandmoat/base64.hpp>

#include "host/input/text.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

// The server makes a WebSocket of a 101 whose body is a `Duplex`.
Response get_port(const Call& call) {
  const std::int64_t port = whole_number(call.params.at("port")).value_or(0);
  if (port < 1 || port > UINT16_MAX) throw Error(code::invalid, "the port must be a whole number from 1 to 65535");
  if (call.request.method != "GET" || lower(call.header("upgrade")) != "websocket" ||
      call.header("sec-websocket-version") != "13" ||
      from_base64(call.header("sec-websocket-key")).value_or("").size() != 16) {
    throw Error(code::invalid, "this route takes a WebSocket handshake, of version 13");
  }
  return {.status = 101,
          .body = connect_to_port(call.run().working(), static_cast<std::uint16_t>(port), call.request.stop)};
}

}  // namespace

std::vector<Route> port_routes() { return {{"GET", "/v1/runs/{run}/ports/{port}", get_port, {}, {.descriptors = 2}}}; }

}  // namespace sandmoat::host
