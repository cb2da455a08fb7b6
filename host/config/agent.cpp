#include "host/config/agent.hpp"

#include "core/json.hpp"
#include "host/config/gateway.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

struct Provider {
  const char* api;
  const char* key;
  const char* url;
  const char* model;
};
constexpr Provider anthropic{"anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "claude-sonnet-5-5"};
constexpr Provider openai{"openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "gpt-5.5"};

bool is_set(const char* name) { return !trim(variable(name)).empty(); }

// A key goes only to a server of its own API, so the flags decide before the variables do.
const Provider& provider_for(const AgentFlags& flags) {
  if (!flags.api.empty()) return flags.api == anthropic.api ? anthropic : openai;
  if (!flags.url.empty()) return flags.url.starts_with("https://api.anthropic.com") ? anthropic : openai;
  const bool both = is_set(anthropic.key) && is_set(openai.key);
  if (both && !flags.model.empty()) return flags.model.starts_with("claude") ? anthropic : openai;
  return is_set(anthropic.key) ? anthropic : openai;
}

}  // namespace

bool is_configured(const AgentFlags& flags, const core::Policy& policy) {
  return flags.url.empty() && flags.api.empty() &&
         policy.models.contains(flags.model.empty() ? core::default_name : flags.model);
}

void choose_model(const AgentFlags& flags, core::Policy& policy) {
  const Provider& provider = provider_for(flags);
  const std::string url = flags.url.empty() ? std::string(trim(variable(provider.url))) : flags.url;
  if (!flags.url.empty() && flags.model.empty()) {
    throw Error(code::invalid, "`--model-url` needs `--model`, that server's name for the model");
  }
  if (flags.url.empty() && !is_set(provider.key)) {
    throw Error(code::invalid, (flags.model.empty() ? "there is no model" : "there is no model " + quote(flags.model)) +
                                   ". Set ANTHROPIC_API_KEY or OPENAI_API_KEY, name a server with `--model-url URL "
                                   "--model NAME`, or configure `[models.default]`");
  }
  Json table{{"api", provider.api}, {"model", flags.model.empty() ? provider.model : flags.model}};
  if (!url.empty()) table["url"] = url;
  if (is_set(provider.key)) table["key"] = {{"env", provider.key}};
  try {
    policy.models[core::default_name] =
        read_model(Field({{core::default_name, table}}, {})[core::default_name], Role::server, policy);
  } catch (const Error& error) {
    const std::string cause = error.what();
    const std::string source =
        cause.starts_with("`default.key`") ? provider.key : (flags.url.empty() ? provider.url : "`--model-url`");
    throw Error(error.code(),
                (cause.starts_with("`default.model`") ? "`--model`" : source) + cause.substr(cause.find("` ") + 1));
  }
  policy.unreadable.erase("models.default");
}

}  // namespace sandmoat::host
