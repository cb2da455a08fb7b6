#include "core/run.hpp"

#include "core/document.hpp"

namespace sandmoat {

std::string to_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

namespace core {

template <>
struct document::Members<Resources> {
  static void of(auto& resources, const auto& member) {
    member("cpu_millis", resources.cpu_millis);
    member("memory", resources.memory);
    member("disk", resources.disk);
    member("pids", resources.pids);
  }
};

template <>
struct document::Members<Usage> {
  static void of(auto& usage, const auto& member) {
    member("cpu_ms", usage.cpu);
    member("memory_peak", usage.memory_peak);
    member("limits_reached", usage.limits_reached);
  }
};

template <>
struct document::Names<Source> {
  static constexpr auto all = source_names;
};

template <>
struct document::Names<Outcome> {
  static constexpr auto all = outcome_names;
};

template <>
struct document::Members<Ending> {
  static void of(auto& ending, const auto& member) {
    member("reason", ending.reason);
    member("detail", ending.detail);
    member("code", ending.code);
    member("actor", ending.actor);
  }
};

template <>
struct document::Members<StartingPoint> {
  static void of(auto& from, const auto& member) {
    member("snapshot", from.snapshot);
    member("image", from.image);
    member("files_since", from.files_since);
  }
};

template <>
struct document::Members<Saving> {
  static void of(auto& saving, const auto& member) {
    member("name", saving.name);
    member("snapshot", saving.snapshot);
    member("error", saving.error);
    member("held_until", saving.held_until);
  }
};

template <>
struct document::Members<OwnCredential> {
  static void of(auto& credential, const auto& member) {
    member("name", credential.name);
    member("hosts", credential.hosts);
    member("header", credential.header);
    member("plain_http", credential.plain_http);
    member("sealed", credential.sealed);
  }
};

template <>
struct document::Members<Run> {
  static void of(auto& run, const auto& member) {
    member("task", run.task);
    member("agent", run.agent);
    member("template", run.template_name);
    member("harness", run.harness);
    member("identity", run.identity);
    member("embedded", run.embedded);
    member("labels", run.labels);
    member("env", run.env);
    member("resources", run.resources);
    member("allow", run.allow);
    member("template_allow", run.template_allow);
    member("ask_hosts", run.ask_hosts);
    member("declined", run.declined);
    member("credentials", run.credentials);
    member("own_credentials", run.own_credentials);
    member("model", run.model);
    member("max_tokens", run.max_tokens);
    member("grants", run.services);
    member("tools", run.tools);
    member("template_tools", run.template_tools);
    member("created_by", run.created_by);
    member("created_at", run.created_at);
    member("expires_at", run.expires_at);
    member("latest_expiry", run.latest_expiry);
    member("source", run.source);
    member("sandbox", run.sandbox);
    member("address", run.address);
    member("key_hash", run.key_hash);
    member("harness_state", run.harness_state);
    member("guest_key", run.guest_key);
    member("degraded", run.degraded);
    member("usage", run.usage);
    member("ending", run.ending);
    member("ended_at", run.ended_at);
    member("from", run.from);
    member("saving", run.saving);
    member("image", run.image);
    member("outcome", run.outcome);
    member("keep_output", run.keep_output);
  }
};

RunRecord to_record(const Run& run) {
  Json stored = document::write(run);
  if (has_ended(run.state)) {
    for (Json& credential : stored["own_credentials"]) credential.erase("sealed");
  }
  document::write_first_format(run.services, stored);
  return {.id = run.id,
          .project = run.project,
          .host = run.host,
          .state = std::string(name_of(run.state)),
          .finished = run.state == State::deleted,
          .document = to_text(stored),
          .labels = run.labels,
          .cpu_millis = run.resources.cpu_millis,
          .memory = run.resources.memory,
          .created_at = run.created_at,
          .ended_at = run.ended_at};
}

Run from_record(const RunRecord& record) {
  Run run{.id = record.id, .project = record.project, .host = record.host, .tokens = record.tokens};
  // A later release on the same store may know a state that this one does not.
  const State unknown = record.finished ? State::deleted : State::running;
  run.state = RunState::as_stored(state_named(record.state).value_or(unknown));
  const Json stored = Json::parse(record.document);
  document::read(stored, run);
  document::read_first_format(stored, run.services);
  return run;
}

bool has_failed(const Run& run) {
  return run.outcome == Outcome::failed || (run.ending && run.ending->code != code::run_ended);
}

Error cannot_work(const Run& run) {
  if (!run.ending) return {code::run_not_ready, "the run " + run.id + " is still starting"};
  const std::string detail = run.ending->detail.empty() ? run.ending->reason : run.ending->detail;
  return {code::run_ended, "the run " + run.id + " has ended: " + detail};
}

}  // namespace core
}  // namespace sandmoat
