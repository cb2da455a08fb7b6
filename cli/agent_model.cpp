#include "cli/agent_model.hpp"

#include <sandmoat/model_apis.hpp>

#include "cli/text.hpp"
#include "host/config/agent.hpp"
#include "host/server/engine.hpp"

namespace sandmoat::cli {

void ModelOptions::declare(Flags& flags) {
  flags.value("--model-url", url, "URL", "A model server. --model is then that server's name for the model");
  flags.value("--model-api", api, "API", "That server's format: openai, anthropic or gemini");
}

void ModelOptions::check() const {
  if (!api || api->empty() || find_model_api(*api) != nullptr) return;
  throw Error(code::invalid, "`--model-api` must be openai, anthropic or gemini, not " + quote(*api));
}

void ModelOptions::require_embedded(const Client& client) const {
  if (client.is_embedded() || (url.value_or("") + api.value_or("")).empty()) return;
  throw Error(code::invalid,
              "a server's models are its operator's choice, so `--model-url` and `--model-api` cannot go with one");
}

void provide_model(const ModelOptions& options, const RunSettings& settings, Json& request, host::Config& config) {
  core::Policy& policy = config.policy;
  const auto found = policy.templates.find(settings.template_name.value_or(core::default_name));
  if (found == policy.templates.end() || !policy.harness_of(found->second).uses_model) return;
  const core::Template& base = found->second;
  host::AgentFlags flags{settings.model.value_or(""), options.url.value_or(""), options.api.value_or("")};
  host::PluginHost plugin_host(config);
  const HarnessProfile profile = config.harnesses.at(base.harness).create<Harness>(plugin_host)->profile();
  flags.only_api = profile.api;
  if (host::is_configured(flags, policy) || (profile.model_is_optional && !host::has_a_source(flags))) return;
  request["model"] = core::default_name;
  config.adjust_models = std::bind_front(host::choose_model, flags);
  config.adjust_models(policy);
}

}  // namespace sandmoat::cli
