#include "host/server/front.hpp"

#include "core/json.hpp"

namespace sandmoat::host {
namespace {

std::vector<SignOn::Provider> start_authenticators(const Config& config, Engine& engine) {
  std::vector<SignOn::Provider> providers;
  for (const ConfiguredPlugin& configured : config.authenticators) {
    const std::string name = configured.plugin.name();
    // Two providers may each have a person of one name, so with several an actor says whose it is.
    const std::string prefix = config.authenticators.size() == 1 ? "user:" : "user:" + name + "/";
    providers.push_back({name, prefix, configured.create<Authenticator>(engine.host())});
    providers.back().plugin->start(engine.client());
  }
  return providers;
}

}  // namespace

Front::Front(Engine& engine, const Config& config, Reload reload)
    : engine_(engine),
      reload_(std::move(reload)),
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
             .policies = engine.policies(),
             .usage = [&engine](const std::string& sandbox) { return engine.usage(sandbox); },
             .observe_start =
                 [&engine](const core::Run& run, double seconds) {
                   engine.telemetry().observe_seconds("run_start_seconds",
                                                      {{"source", std::string(core::name_of(run.source))}}, seconds);
                 }},
      sign_on_(engine.host(), engine.journal(), parts_.refusals, start_authenticators(config, engine)) {
  timers_.push_back(engine.workers().every(std::chrono::seconds(1), [this] {
    parts_.refusals.tick();
    // The next poll that succeeds covers what this one missed.
    if (const auto failure = core::error_from([this] { parts_.hub.poll(parts_.store.runs()); })) {
      log(LogLevel::debug, failure->what());
    }
  }));
  constexpr std::chrono::milliseconds confirm_interval{500};
  timers_.push_back(engine.workers().every(confirm_interval, [this] { keys_.confirm_keys(); }));
  if (!sign_on_.empty())
    timers_.push_back(engine.workers().every(confirm_interval, [this] { keys_.confirm_tokens(); }));
}

ReloadReport Front::reload(const Administration& administration) {
  if (!reload_) throw Error(code::unsupported, "only a server can be reloaded");
  return reload_(administration.actor());
}

std::string Front::metrics(const std::map<core::State, std::int64_t>& census) {
  for (const std::string_view name : core::state_names) {
    const auto state = core::state_named(name);
    if (!state || state == core::State::deleted) continue;
    const std::int64_t count = census.contains(*state) ? census.at(*state) : 0;
    engine_.telemetry().set("runs", {{"state", std::string(name)}}, static_cast<double>(count));
  }
  for (const auto& [sink, seconds] : engine_.deliveries().lag()) {
    engine_.telemetry().set("sink_lag_seconds", {{"sink", sink}}, seconds);
  }
  return engine_.telemetry().metrics();
}

void Front::count_request(const std::string& route, int status) {
  engine_.telemetry().count("api_requests", {{"route", route}, {"status", std::to_string(status)}});
  engine_.telemetry().log(LogLevel::debug, "request", {{"route", route}, {"status", status}});
}

}  // namespace sandmoat::host
