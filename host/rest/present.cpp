#include "host/rest/present.hpp"

#include "core/projects.hpp"
#include "host/input/grants.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

Json number_or_null(const std::optional<std::int64_t>& number) { return number ? Json(*number) : Json(); }

std::vector<std::string> warnings_for(const core::Run& run) {
  const bool has_sandbox = !run.address.empty();
  if (!has_sandbox || run.from.snapshot.empty() || run.from.image == run.image) return {};
  const auto named = [](const std::string& image) { return image.empty() ? "no image" : "the image " + image; };
  return {"the snapshot was saved with " + named(run.from.image) + ", but this run has " + named(run.image) +
          ", so what was installed or built in it may not work"};
}

}  // namespace

Json present(const core::Run& run) {
  Json credentials = Json::array();
  for (const auto& name : run.credentials) credentials.push_back({{"name", name}});
  for (const core::OwnCredential& own : run.own_credentials) {
    credentials.push_back({{"name", own.name}, {"hosts", rules_as<Json>(own.hosts)}, {"header", own.header}});
  }
  const Json services = spell_grants(run.services, GrantHolder::run);
  return {
      {"id", run.id},
      {"project", run.project},
      {"state", core::name_of(run.state)},
      {"source", core::name_of(run.source)},
      {"task", or_null(run.task)},
      {"agent", or_null(run.agent)},
      {"template", run.template_name},
      {"image", or_null(run.image)},
      {"harness", run.harness},
      {"identity", run.identity ? "attested" : "key"},
      {"labels", run.labels},
      {"env", run.env},
      {"allow", rules_as<Json>(run.allow)},
      {"template_allow", rules_as<Json>(run.template_allow)},
      {"ask_hosts", run.ask_hosts},
      {"credentials", credentials},
      {"model", or_null(run.model)},
      {"max_tokens", number_or_null(run.max_tokens)},
      {"drive", services.at("drive")},
      {"connectors", services.at("connectors")},
      {"search", services.at("search")},
      {"services", services.at("services")},
      {"grants", services.at("grants")},
      {"tools", run.tools},
      {"template_tools", run.template_tools},
      {"limits",
       {{"cpu", thousandths(run.resources.cpu_millis)},
        {"memory", run.resources.memory},
        {"disk", number_or_null(run.resources.disk)},
        {"pids", number_or_null(run.resources.pids)},
        {"deadline", thousandths((run.expires_at - run.created_at).count())}}},
      {"sandbox", {{"name", run.sandbox}, {"address", or_null(run.address)}}},
      {"usage",
       {{"cpu_seconds", thousandths(run.usage.cpu.count())},
        {"memory_peak", run.usage.memory_peak},
        {"input_tokens", run.tokens.input},
        {"output_tokens", run.tokens.output},
        {"limits_reached", run.usage.limits_reached}}},
      {"degraded", run.degraded},
      {"from", or_null(run.from.snapshot)},
      {"files_since", format_time(core::files_since(run))},
      {"save", or_null(run.saving.name)},
      {"snapshot", or_null(run.saving.snapshot)},
      {"save_error", or_null(run.saving.error)},
      {"warnings", warnings_for(run)},
      {"outcome", run.outcome == core::Outcome::none ? Json() : Json(core::name_of(run.outcome))},
      {"end_reason", run.ending ? Json(run.ending->reason) : Json()},
      {"end_detail", run.ending ? or_null(run.ending->detail) : Json()},
      {"created_by", run.created_by},
      {"created_at", format_time(run.created_at)},
      {"expires_at", format_time(run.expires_at)},
      {"ended_at", run.ended_at ? Json(format_time(*run.ended_at)) : Json()},
  };
}

Json present(const core::Project& project) {
  Json shown = core::project_as_json(project);
  shown["quota"].erase("services");
  shown["quota"].update(spell_quotas(project.quota.services));
  if (project.ceiling) shown["ceiling"].update(spell_grants(project.ceiling->services, GrantHolder::ceiling));
  return shown;
}

Json present_connectors(const core::Policy& policy) {
  Json connectors = Json::object();
  if (!policy.upstreams.contains(connectors_route)) return connectors;
  for (const auto& [name, connector] : policy.upstreams.at(connectors_route)) {
    connectors[name] = {{"host", connector.url.server.text()},
                        {"tools", connector.operations ? Json(*connector.operations) : Json()}};
  }
  return connectors;
}

}  // namespace sandmoat::host
