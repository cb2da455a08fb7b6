#include "cli/commands/list.hpp"
#include "cli/options.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/config/check.hpp"
#include "host/rest/present.hpp"
#include "host/server/engine.hpp"
#include "host/server/trial.hpp"

namespace sandmoat::cli {
namespace {

// Only warns: the configuration is valid, and may be meant for a larger machine.
std::vector<std::string> oversized_templates(const core::Policy& policy, const Runtime& runtime) {
  std::vector<std::string> warnings;
  const auto* capacity = offered_by<MemoryCapacity>(runtime);
  for (const auto& [name, base] : policy.templates) {
    try {
      if (capacity != nullptr && base.limits.memory) capacity->require_memory(*base.limits.memory);
    } catch (const Error& error) {
      warnings.push_back("`templates." + name + "` cannot run on this machine: " + error.what());
    }
  }
  return warnings;
}

// `resolved` has each template as a run would get it.
Json describe_config(const host::Config& config, const std::vector<std::string>& plugins, const Json& resolved) {
  const core::IdentityPolicy& identity = config.policy.identity;
  Json projects = Json::array();
  for (const auto& [id, project] : config.policy.projects) projects.push_back(host::present(project));
  Json credentials = Json::object();
  for (const auto& [name, credential] : config.policy.credentials) {
    credentials[name] = {{"hosts", rules_as<Json>(credential.hosts)},
                         {"header", credential.header},
                         {"plain_http", credential.plain_http}};
  }
  Json models = Json::object();
  for (const auto& [name, model] : config.policy.models) {
    models[name] = {{"host", model.url.server.text()}, {"model", host::or_null(model.model)}};
  }
  const Json file = config.file.empty() ? Json() : Json(config.file);
  return {{"file", file},
          {"state_dir", config.state_dir},
          {"plugins", plugins},
          {"templates", resolved},
          {"accept", config.accept},
          {"identity",
           {{"enabled", identity.enabled},
            {"cache", thousandths(identity.cache.count())},
            {"lease", thousandths(identity.lease.count())}}},
          {"warm_pool", {{"size", config.policy.pool.size}, {"projects", config.policy.pool.projects}}},
          {"projects", projects},
          {"credentials", credentials},
          {"models", models},
          {"connectors", host::present_connectors(config.policy)}};
}

struct ConfigCheckCommand : Command {
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    declare_config(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    auto [errors, read] = host::check_config(overrides);
    const auto plugin_host = read ? std::make_unique<host::PluginHost>(*read) : nullptr;
    const auto [runtime, plugin_warnings] = read ? host::try_plugins(*read, *plugin_host, errors) : host::Trial();
    for (const std::string& error : errors) say(error);
    if (!read || !errors.empty()) return status_failed;

    const host::Config& config = *read;
    std::vector<std::string> warnings = host::warnings_about(config);
    std::ranges::copy(plugin_warnings, std::back_inserter(warnings));
    std::ranges::move(oversized_templates(config.policy, *runtime), std::back_inserter(warnings));
    for (const std::string& warning : warnings) say(warning);
    std::vector<std::string> plugins;
    for (const auto* instance : config.instances()) plugins.push_back(instance->plugin.name());
    std::vector<std::string> templates;
    Json resolved = Json::object();
    for (const auto& [name, base] : config.policy.templates) {
      templates.push_back(name);
      const Json run = host::present(core::admit({.template_name = name}, {}, config.policy, *runtime, Time()));
      resolved[name] = {{"harness", run.at("harness")},
                        {"limits", run.at("limits")},
                        {"env", run.at("env")},
                        {"allow", run.at("template_allow")}};
    }

    if (json) {
      Json described = describe_config(config, plugins, resolved);
      described["warnings"] = warnings;
      print_json(described);
    } else {
      print(printable(config.file.empty() ? "There is no configuration file, so the defaults hold."
                                          : config.file + " is valid.") +
            "\n");
      print_table(
          {{"state_dir", config.state_dir}, {"plugins", join(plugins, ", ")}, {"templates", join(templates, ", ")}});
    }
    return 0;
  }
};

}  // namespace

CommandEntry config_check_command() {
  return entry_for<ConfigCheckCommand>("config check", "Check the configuration, and start nothing");
}

}  // namespace sandmoat::cli
