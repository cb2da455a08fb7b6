#include <sandmoat/base64.hpp>

#include "host/input/text.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

// The server makes a WebSocket of a 101 whose body is a stream.
HttpResponse connect_to_port(const Call& call) {
  const std::int64_t port = whole_number(call.params.at("port")).value_or(0);
  if (port < 1 || port > UINT16_MAX) throw Error(code::invalid, "the port must be a whole number from 1 to 65535");
  if (call.request.method != "GET" || lower(call.header("upgrade")) != "websocket" ||
      call.header("sec-websocket-version") != "13" ||
      from_base64(call.header("sec-websocket-key")).value_or("").size() != 16) {
    throw Error(code::invalid, "this route takes a WebSocket handshake, of version 13");
  }
  const Call::Inside inside = call.working();
  auto connection = inside.guest().dial(static_cast<std::uint16_t>(port), call.request.stop);
  call.engine.journal().append(inside.run.project, inside.run.id,
                               {"port.connected", {{"port", port}}, call.caller.actor});
  return {.status = 101, .body = std::move(connection)};
}

}  // namespace

std::vector<Route> port_routes() { return {{"GET", "/v1/runs/{run}/ports/{port}", connect_to_port, {}, Route::waits}}; }

}  // namespace sandmoat::host
