#include "host/config/agent.hpp"

#include <sandmoat/model_apis.hpp>

#include "core/json.hpp"
#include "host/config/gateway.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

bool is_set(const char* name) { return !trim(variable(name)).empty(); }

const char* usual_model(Model::Api api) {
  if (api == Model::Api::gemini) return "gemini-3.5-flash";
  return api == Model::Api::anthropic ? "claude-sonnet-5-5" : "gpt-5.5";
}

// A key goes only to a server of its own API, so the flags decide before the variables do.
const ModelApi& provider_for(const AgentFlags& flags) {
  const ModelApi& anthropic = facts_of(Model::Api::anthropic);
  const ModelApi& openai = facts_of(Model::Api::openai);
  if (const ModelApi* named = find_model_api(flags.api)) return *named;
  if (flags.only_api) return facts_of(*flags.only_api);
  if (!flags.url.empty()) return flags.url.starts_with("https://api.anthropic.com") ? anthropic : openai;
  const bool both = is_set(anthropic.key_variable) && is_set(openai.key_variable);
  if (both && !flags.model.empty()) return flags.model.starts_with("claude") ? anthropic : openai;
  return is_set(anthropic.key_variable) ? anthropic : openai;
}

}  // namespace

bool is_configured(const AgentFlags& flags, const core::Policy& policy) {
  const auto found = policy.models.find(flags.model.empty() ? core::default_name : flags.model);
  if (!flags.url.empty() || !flags.api.empty() || found == policy.models.end()) return false;
  // A default that the harness cannot speak to gives way to the key in the environment.
  const bool is_foreign = flags.model.empty() && flags.only_api && flags.only_api != found->second.api;
  return !is_foreign || !has_a_source(flags);
}

bool has_a_source(const AgentFlags& flags) {
  return !(flags.model + flags.url + flags.api).empty() || is_set(provider_for(flags).key_variable);
}

void choose_model(const AgentFlags& flags, core::Policy& policy) {
  const ModelApi& provider = provider_for(flags);
  const std::string url = flags.url.empty() ? std::string(trim(variable(provider.url_variable))) : flags.url;
  if (!flags.url.empty() && flags.model.empty()) {
    throw Error(code::invalid, "`--model-url` needs `--model`, that server's name for the model");
  }
  if (flags.url.empty() && !is_set(provider.key_variable)) {
    const std::string keys =
        flags.only_api || !flags.api.empty() ? provider.key_variable : "ANTHROPIC_API_KEY or OPENAI_API_KEY";
    throw Error(code::invalid, (flags.model.empty() ? "there is no model" : "there is no model " + quote(flags.model)) +
                                   ". Set " + keys + ", name a server with `--model-url URL --model NAME`, or " +
                                   "configure `[models.default]`");
  }
  Json table{{"api", provider.name}, {"model", flags.model.empty() ? usual_model(provider.api) : flags.model}};
  if (!url.empty()) table["url"] = url;
  if (is_set(provider.key_variable)) table["key"] = {{"env", provider.key_variable}};
  try {
    policy.models[core::default_name] =
        read_model(Field({{core::default_name, table}}, {})[core::default_name], Role::server, policy);
  } catch (const Error& error) {
    const std::string cause = error.what();
    const std::string source = cause.starts_with("`default.key`")
                                   ? provider.key_variable
                                   : (flags.url.empty() ? provider.url_variable : "`--model-url`");
    throw Error(error.code(),
                (cause.starts_with("`default.model`") ? "`--model`" : source) + cause.substr(cause.find("` ") + 1));
  }
  policy.unreadable.erase("models.default");
}

}  // namespace sandmoat::host
