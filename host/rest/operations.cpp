#include "host/install/install.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

HttpResponse healthz(const Call& /*call*/) { return json_response({{"status", "ok"}}); }

// Anyone may ask, so the cause goes to the log alone.
HttpResponse readyz(const Call& call) {
  if (!call.engine.readiness().is_ready()) throw Error(code::unavailable, "the store cannot be used");
  return healthz(call);
}

HttpResponse metrics(const Call& call) {
  auto counts = call.engine.runs().census();
  for (const std::string_view name : core::state_names) {
    const auto state = core::state_named(name);
    if (!state || state == core::State::deleted) continue;
    call.engine.telemetry().set("runs", {{"state", std::string(name)}}, static_cast<double>(counts[*state]));
  }
  return text_response(call.engine.telemetry().metrics(), "text/plain; version=0.0.4; charset=utf-8");
}

HttpResponse openapi(const Call& /*call*/) {
  const std::string path = helper_dir() + "/openapi.json";
  auto document = read_file(path, 16 * MiB);
  if (!document) throw Error(code::internal, "the API's description is not installed");
  return text_response(std::move(*document), "application/json");
}

}  // namespace

std::vector<Route> operation_routes() {
  return {
      {"GET", "/healthz", healthz},
      {"GET", "/readyz", readyz},
      {"GET", "/metrics", metrics, {}, Route::admin},
      {"GET", "/openapi.json", openapi},
  };
}

}  // namespace sandmoat::host
