#include <sandmoat/time.hpp>

#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

Response get_drain(const Call& call) {
  const core::DrainStatus status = call.admin().drain_status();
  Json failed_saves = Json::array();
  for (const auto& [run, error] : status.failed_saves) failed_saves.push_back({{"run", run}, {"error", error}});
  return json_response({{"server", status.host},
                        {"draining", status.ends_at.has_value()},
                        {"ends_at", status.ends_at ? Json(format_time(*status.ends_at)) : Json()},
                        {"runs_left", status.runs_left},
                        {"ended", status.ended},
                        {"failed_saves", failed_saves}});
}

Response start_drain(const Call& call) {
  const auto timeout = call.body({"timeout"})["timeout"].duration(Duration(), core::longest_life);
  call.admin().start_drain(timeout.value_or(core::default_drain_timeout));
  return get_drain(call);
}

Response cancel_drain(const Call& call) {
  call.admin().cancel_drain();
  return get_drain(call);
}

}  // namespace

std::vector<Route> drain_routes() {
  return {
      {"POST", "/v1/drain", start_drain, {}, {.access = Access::admin_key}},
      {"GET", "/v1/drain", get_drain, {}, {.access = Access::admin_key, .urgent = true}},
      {"DELETE", "/v1/drain", cancel_drain, {}, {.access = Access::admin_key, .urgent = true}},
  };
}

}  // namespace sandmoat::host
