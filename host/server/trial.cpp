#include "host/server/trial.hpp"

#include "host/config/check.hpp"
#include "host/install/install.hpp"
#include "host/server/engine.hpp"
#include "host/server/services.hpp"

namespace sandmoat::host {

Trial try_plugins(Config& config, Host& plugin_host, std::vector<std::string>& errors) {
  const auto attempt = [&](const std::function<void()>& step) {
    if (const auto failure = core::error_from(step)) errors.emplace_back(failure->what());
  };
  // A plugin that has lost a faulty setting would only complain of that.
  const auto is_whole = [&](const ConfiguredPlugin& plugin) {
    return std::ranges::none_of(plugin.layers(), [&](const ConfiguredPlugin* layer) {
      return config.document["plugin"][layer->plugin.name()].is_skipped();
    });
  };
  Trial trial;
  std::unique_ptr<Runtime>& runtime = trial.runtime;
  if (is_whole(config.runtime) && !config.document["plugins"]["runtime"].is_skipped()) {
    attempt([&] { runtime = config.runtime.create<Runtime>(plugin_host); });
  }
  for (const auto& [name, harness] : config.harnesses) {
    if (!is_whole(harness)) continue;
    attempt([&] { config.policy.harnesses[name].profile = harness.create<Harness>(plugin_host)->profile(); });
  }
  const std::size_t earlier_errors = errors.size();
  const bool has_services =
      std::ranges::all_of(config.services, [&](const auto& one) { return is_whole(one.second); }) &&
      !config.document["plugins"]["services"].is_skipped();
  if (has_services) attempt([&] { check_services(config, plugin_host); });
  if (runtime && has_services && errors.size() == earlier_errors) {
    for (const auto& [name, base] : config.policy.templates) {
      core::Policy alone = config.policy;
      alone.templates = {{name, base}};
      if (!config.document["templates"][name]["harness"].is_skipped()) {
        attempt([&] { check_templates(alone, config.file, *runtime); });
      }
    }
  }

  std::vector<ConfiguredPlugin> others{config.egress};
  others.insert(others.end(), config.sinks.begin(), config.sinks.end());
  for (const ConfiguredPlugin& plugin : others) {
    if (is_whole(plugin)) attempt([&] { plugin.create<Plugin>(plugin_host); });
  }
  for (const ConfiguredPlugin& auth : config.authenticators) {
    if (!is_whole(auth)) continue;
    attempt([&] {
      const std::vector<std::string> projects = auth.create<Authenticator>(plugin_host)->named_projects();
      warn_of_projects("plugin." + auth.plugin.name(), projects, config.policy, trial.warnings);
    });
  }
  for (const ConfiguredPlugin& policy : config.policies) {
    if (is_whole(policy)) attempt([&] { make_policy(policy, config, plugin_host); });
  }
  for (const auto& ca : {std::pair{"control", config.control_ca}, {"interception", config.interception_ca}}) {
    if (ca.second) attempt([&] { load_module<IdentityModule>().open_authority(ca.second, ca.first, plugin_host); });
  }
  return trial;
}

}  // namespace sandmoat::host
