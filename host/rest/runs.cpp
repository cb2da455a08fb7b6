#include "host/input/credentials.hpp"
#include "host/input/rules.hpp"
#include "host/input/shapes.hpp"
#include "host/input/snapshot_names.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

core::Limits read_limits_of(const Field& body) {
  body["limits"].only({"cpu", "memory", "disk", "pids", "deadline"});
  return read_limits(body["limits"]);
}

core::RunRequest read_request(const Call& call) {
  const Field body =
      call.body({"project",   "task",        "agent",      "template", "env",        "labels", "allow",
                 "ask_hosts", "credentials", "model",      "drive",    "connectors", "search", "services",
                 "grants",    "tools",       "max_tokens", "limits",   "from",       "save",   "harness"});
  return {.id = call.new_run,
          .project = call.project_in(body),
          .template_name = body["template"].name().value_or(core::default_name),
          .harness = body["harness"].name().value_or(""),
          .task = body["task"].text(1024).value_or(""),
          .agent = body["agent"].text(1024).value_or(""),
          .labels = read_labels(body["labels"]),
          .env = read_env(body["env"]),
          .limits = read_limits_of(body),
          .allow = read_rules(body["allow"]),
          .ask_hosts = body["ask_hosts"].boolean().value_or(false),
          .credentials = read_credential_request(body["credentials"]),
          .model = body["model"].name().value_or(""),
          .max_tokens = body["max_tokens"].integer(0, max_count),
          .services = read_service_request(body),
          .tools = read_tools(body["tools"]),
          .from = {body["from"].name().value_or("")},
          .save = read_snapshot_name(body["save"])};
}

Response run_made(const core::Run& run, int status) {
  Response response = json_response(present(run), status);
  response.headers["location"] = "/v1/runs/" + run.id;
  if (status == 202) response.headers["preference-applied"] = "respond-async";
  return response;
}

Task<Response> create_run(const Call* call) {
  const std::pair<RunHandle, core::Run> made = call->control().create_run(call->caller, read_request(*call));
  if (lower(call->header("prefer")).find("respond-async") != std::string::npos) co_return run_made(made.second, 202);
  try {
    const core::Run ready = co_await made.first.await_started();
    co_return run_made(ready, 201);
  } catch (const Error& error) {
    co_return problem_response(error, made.first.id());
  }
}

Response list_runs(const Call& call) {
  const PageRequest page = call.page();
  RunQuery query{
      .project = call.project_filter(), .states = call.texts("state"), .before = page.cursor, .limit = page.limit};
  for (const auto& name : query.states) {
    if (core::state_named(name)) continue;
    throw Error(code::invalid,
                quote(name) + " is not a state; the nearest is `" + nearest(name, core::state_names) + "`");
  }
  for (const auto& label : call.texts("label")) {
    const std::size_t equals = label.find('=');
    if (equals == std::string::npos ||
        !query.labels.emplace(label.substr(0, equals), label.substr(equals + 1)).second) {
      throw Error(code::invalid, "each `label` must be NAME=VALUE, with a name of its own, not " + quote(label));
    }
  }
  const RunFilter filter{call.flag("failed", false), call.time("since")};
  return page_response(call.control().runs(call.caller, query, filter),
                       [](const core::Run& run) { return present(run); });
}

Response get_run(const Call& call) { return json_response(present(call.run().get())); }

Response update_run(const Call& call) {
  const Field body = call.body({"allow", "credentials", "limits"});
  core::Change change{.limits = read_limits_of(body)};
  if (body["allow"].is_given()) change.allow = read_rules(body["allow"]);
  if (body["credentials"].is_given()) change.credentials = read_credential_request(body["credentials"]);
  return json_response(present(call.run().update(change)));
}

Response end_run(const Call& call) {
  std::optional<std::string> save = call.text("save");
  if (save && !save->empty()) save = read_snapshot_name(call.query_fields()["save"]);
  return json_response(present(call.run().end(save)));
}

}  // namespace

std::vector<Route> run_routes() {
  return {
      {"POST", "/v1/runs", create_run, {}, {.descriptors = 1, .creates_run = true}},
      {"GET", "/v1/runs", list_runs, {"project", "state", "label", "failed", "since", "limit", "cursor"}},
      {"GET", "/v1/runs/{run}", get_run, {}, {.served_by = ServedBy::driver_if_there}},
      {"PATCH", "/v1/runs/{run}", update_run},
      {"DELETE", "/v1/runs/{run}", end_run, {"save"}, {.urgent = true}},
  };
}

}  // namespace sandmoat::host
