#include "host/server/front.hpp"

#include "core/json.hpp"

namespace sandmoat::host {

Front::Front(Engine& engine)
    : engine_(engine),
      parts_{.host_id = engine.id(),
             .host = engine.host(),
             .store = engine.store(),
             .policy = engine.current_policy(),
             .runs = engine.runs(),
             .projects = engine.projects(),
             .pool = engine.pool(),
             .journal = engine.journal(),
             .services = engine.services(),
             .workloads = engine.workloads(),
             .kept = engine.kept(),
             .hub = engine.hub(),
             .workers = engine.workers(),
             .usage = [&engine](const std::string& sandbox) { return engine.usage(sandbox); },
             .observe_start =
                 [&engine](const core::Run& run, double seconds) {
                   engine.telemetry().observe_seconds("run_start_seconds",
                                                      {{"source", std::string(core::name_of(run.source))}}, seconds);
                 }} {
  polling_ = engine.workers().every(std::chrono::seconds(1), [this] {
    // The next poll that succeeds covers what this one missed.
    if (const auto failure = core::error_from([this] { parts_.hub.poll(parts_.store.runs()); })) {
      log(LogLevel::debug, failure->what());
    }
  });
  confirming_ = engine.workers().every(std::chrono::milliseconds(500), [this] { keys_.confirm_all(); });
}

std::string Front::metrics(const std::map<core::State, std::int64_t>& census) {
  for (const std::string_view name : core::state_names) {
    const auto state = core::state_named(name);
    if (!state || state == core::State::deleted) continue;
    const std::int64_t count = census.contains(*state) ? census.at(*state) : 0;
    engine_.telemetry().set("runs", {{"state", std::string(name)}}, static_cast<double>(count));
  }
  return engine_.telemetry().metrics();
}

void Front::count_request(const std::string& route, int status) {
  engine_.telemetry().count("api_requests", {{"route", route}, {"status", std::to_string(status)}});
  engine_.telemetry().log(LogLevel::debug, "request", {{"route", route}, {"status", status}});
}

}  // namespace sandmoat::host
