#include "cli/commands/list.hpp"
#include "cli/options.hpp"
#include "cli/records.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "host/install/install.hpp"
#include "host/rest/present.hpp"
#include "host/server/engine.hpp"
#include "host/server/services.hpp"

namespace sandmoat::cli {
namespace {

// Only warns: the configuration is valid, and may be meant for a larger machine.
void name_oversized_templates(const core::Policy& policy, const Runtime& runtime) {
  const auto* capacity = offered_by<MemoryCapacity>(runtime);
  for (const auto& [name, base] : policy.templates) {
    try {
      if (capacity != nullptr && base.limits.memory) capacity->require_memory(*base.limits.memory);
    } catch (const Error& error) {
      say("`templates." + name + "` cannot run on this machine: " + error.what());
    }
  }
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
    host::Config config = host::load_config(overrides, host::Role::server);
    std::vector<std::string> plugins;
    for (const auto* instance : config.instances()) plugins.push_back(instance->plugin.name());
    std::vector<std::string> templates;
    host::PluginHost plugin_host(config);
    const auto runtime = config.runtime.create<Runtime>(plugin_host);
    host::check_services(config, plugin_host);
    host::check_templates(config.policy, config.file, *runtime);
    name_oversized_templates(config.policy, *runtime);
    for (const std::string& name : config.unused_instances) {
      say("`plugin." + name + "` is not in use: name it in `plugins`, a template's `harness` or a wrapper's `wraps`");
    }
    config.egress.create<Egress>(plugin_host);
    for (const auto& [name, harness] : config.harnesses) harness.create<Harness>(plugin_host);
    for (const auto& [name, given] :
         {std::pair{"control", config.control_ca}, {"interception", config.interception_ca}}) {
      if (given) host::load_module<host::IdentityModule>().open_authority(given, name, plugin_host);
    }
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
      print_json(describe_config(config, plugins, resolved));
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
