#include <future>

#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

core::Limits read_limits_of(const Field& body) {
  body["limits"].only({"cpu", "memory", "disk", "pids", "deadline"});
  return read_limits(body["limits"]);
}

// Until a run is deleted, the usage in the store may be some seconds old.
Json present_with_usage(const Call& call, core::Run run) {
  if (run.state != core::State::deleted) run.usage = call.engine.usage(run.sandbox).value_or(run.usage);
  return present(run);
}

core::RunRequest read_request(const Call& call) {
  const Field body = call.body({"project", "task", "agent", "template", "env", "labels", "allow", "credentials",
                                "model", "drive", "connectors", "search", "services", "tools", "max_tokens", "limits"});
  const std::string usual = call.caller.is_admin() ? core::default_name : call.caller.project;
  return {.id = call.new_run,
          .project = call.own_project(body["project"].name().value_or(usual)),
          .template_name = body["template"].name().value_or(core::default_name),
          .task = body["task"].text(1024).value_or(""),
          .agent = body["agent"].text(1024).value_or(""),
          .labels = read_labels(body["labels"]),
          .env = read_env(body["env"]),
          .limits = read_limits_of(body),
          .allow = read_rules(body["allow"]),
          .credentials = read_names(body["credentials"]),
          .model = body["model"].name().value_or(""),
          .max_tokens = body["max_tokens"].integer(0, max_count),
          .services = read_service_request(body),
          .tools = read_tools(body["tools"]),
          .actor = call.caller.actor};
}

HttpResponse create_run(const Call& call) {
  Engine& engine = call.engine;
  const auto began = std::chrono::steady_clock::now();
  const core::RunRequest request = read_request(call);
  // A retry finds the run that a request which was cut off had made.
  const auto earlier = request.id.empty() ? std::nullopt : engine.runs().find(request.id);
  core::Run run = earlier ? *earlier : engine.runs().create(request);
  const bool at_once = lower(call.header("prefer")).find("respond-async") != std::string::npos;
  if (!at_once) {
    try {
      const auto started = std::make_shared<std::promise<void>>();
      engine.runs().when_started(run.id, [started] { started->set_value(); });
      started->get_future().wait();
      run = engine.runs().started(run.id);
    } catch (const Error& error) {
      return problem_response(error, run.id);
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
    engine.telemetry().observe_seconds("run_start_seconds", {{"source", run.source}}, taken.count());
  }
  HttpResponse response = json_response(present(run), at_once ? 202 : 201);
  response.headers["location"] = "/v1/runs/" + run.id;
  if (at_once) response.headers["preference-applied"] = "respond-async";
  return response;
}

HttpResponse list_runs(const Call& call) {
  RunQuery query{.project = call.project_filter(),
                 .states = call.texts("state"),
                 .before = call.number("cursor", 0),
                 .limit = call.page_size() + 1};
  for (const auto& name : query.states) {
    if (core::state_named(name)) continue;
    throw Error(code::invalid,
                quote(name) + " is not a state; the nearest is `" + nearest(name, core::state_names) + "`");
  }
  query.unfinished = !query.states.empty() && std::ranges::find(query.states, "deleted") == query.states.end();
  for (const auto& label : call.texts("label")) {
    const std::size_t equals = label.find('=');
    if (equals == std::string::npos ||
        !query.labels.emplace(label.substr(0, equals), label.substr(equals + 1)).second) {
      throw Error(code::invalid, "each `label` must be NAME=VALUE, with a name of its own, not " + quote(label));
    }
  }
  auto records =
      call.caller.is_admin() ? call.engine.store().runs().list(query) : call.engine.projects().own_runs(query);
  const bool more = std::ssize(records) == query.limit;
  if (more) records.pop_back();
  Json items = Json::array();
  for (const RunRecord& record : records) items.push_back(present_with_usage(call, core::from_record(record)));
  return list_response(std::move(items), more ? std::optional(records.back().position) : std::nullopt);
}

bool disk_is_full(Engine& engine, const core::Run& run) {
  const auto workload = engine.workloads().find(run.sandbox);
  try {
    return workload && workload->guest->health().disk_full;
  } catch (const Error& error) {
    // The record of a run whose guest is in trouble must still be readable. If the trouble lasts, the run is ended.
    engine.telemetry().log(LogLevel::debug, run.id + ": " + error.what());
    return false;
  }
}

HttpResponse get_run(const Call& call) {
  const core::Run run = call.run();
  const bool full = disk_is_full(call.engine, run);  // Asking also brings the guest's figures up to date.
  Json shown = present_with_usage(call, run);
  if (full) shown["usage"]["limits_reached"].push_back("disk");
  return json_response(shown);
}

HttpResponse update_run(const Call& call) {
  const Field body = call.body({"allow", "limits"});
  core::Change change{.limits = read_limits_of(body)};
  if (body["allow"].is_given()) change.allow = read_rules(body["allow"]);
  const Tokens tokens = call.run().tokens;
  core::Run run = call.engine.runs().update(call.run_id(), change, call.caller.actor);
  run.tokens = tokens;
  return json_response(present_with_usage(call, run));
}

HttpResponse end_run(const Call& call) {
  const core::Ending ending{
      .reason = core::end_reason::requested, .detail = "a caller ended it", .actor = call.caller.actor};
  // Measure first, since the sandbox may be gone a moment after the run has ended. None of this waits for the store.
  const auto before = call.engine.runs().find_driven(call.run_id());
  const auto usage = before ? call.engine.usage(before->sandbox) : std::nullopt;
  core::Run run = call.engine.runs().end(call.run_id(), ending);
  run.usage = usage.value_or(run.usage);
  return json_response(present(run));
}

}  // namespace

std::vector<Route> run_routes() {
  return {
      {"POST", "/v1/runs", create_run, {}, Route::waits},
      {"GET", "/v1/runs", list_runs, {"project", "state", "label", "limit", "cursor"}},
      {"GET", "/v1/runs/{run}", get_run, {}, Route::quick, Route::driver_if_there},
      {"PATCH", "/v1/runs/{run}", update_run},
      {"DELETE", "/v1/runs/{run}", end_run},
  };
}

}  // namespace sandmoat::host
