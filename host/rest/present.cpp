#include "host/rest/present.hpp"

#include "core/projects.hpp"
#include "host/input/grants.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

Json number_or_null(const std::optional<std::int64_t>& number) { return number ? Json(*number) : Json(); }

}  // namespace

Json present(const core::Run& run) {
  Json credentials = Json::array();
  for (const auto& name : run.credentials) credentials.push_back({{"name", name}});
  const Json services = spell_grants(run.services, GrantHolder::run);
  return {
      {"id", run.id},
      {"project", run.project},
      {"state", core::name_of(run.state)},
      {"source", core::name_of(run.source)},
      {"task", or_null(run.task)},
      {"agent", or_null(run.agent)},
      {"template", run.template_name},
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
      {"save", or_null(run.saving.name)},
      {"snapshot", or_null(run.saving.snapshot)},
      {"save_error", or_null(run.saving.error)},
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
