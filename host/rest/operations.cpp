#include "host/control/event_json.hpp"
#include "host/install/install.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

Response healthz(const Call& /*call*/) { return json_response({{"status", "ok"}}); }

// Anyone may ask, so the cause goes to the log alone.
Task<Response> readyz(const Call* call) {
  if (!call->flag("ignore_drain", false) && call->control().is_draining()) throw core::RefusedWhileDraining();
  const bool ready = co_await call->parts.operations.is_ready();
  if (!ready) throw Error(code::unavailable, "the store cannot be used");
  co_return healthz(*call);
}

Response metrics(const Call& call) {
  return plain_response(call.parts.operations.metrics(call.control().census(call.caller)),
                        "text/plain; version=0.0.4; charset=utf-8");
}

Response reload(const Call& call) {
  static_cast<void>(call.body({}));
  return json_response(data_of(call.parts.operations.reload(call.admin())));
}

Response openapi(const Call& /*call*/) {
  const std::string path = helper_dir() + "/openapi.json";
  auto document = read_file(path, 16 * MiB);
  if (!document) throw Error(code::internal, "the API's description is not installed");
  return plain_response(std::move(*document), "application/json");
}

}  // namespace

std::vector<Route> operation_routes() {
  return {
      {"GET", "/healthz", healthz, {}, {.access = Access::anyone, .urgent = true}},
      {"GET", "/readyz", readyz, {"ignore_drain"}, {.access = Access::anyone, .urgent = true}},
      {"GET", "/metrics", metrics, {}, {.urgent = true}},
      {"POST",
       "/v1/reload",
       reload,
       {},
       {.access = Access::admin_key, .descriptors = 1, .blocks = true, .never_stored = true}},
      {"GET", "/openapi.json", openapi, {}, {.access = Access::anyone, .urgent = true}},
  };
}

}  // namespace sandmoat::host
