#include "cli/embedded.hpp"

#include <unistd.h>

#include "cli/copy/input.hpp"
#include "cli/terminal.hpp"
#include "host/rest/api.hpp"
#include "host/server/front.hpp"
#include "host/server/live_config.hpp"

namespace sandmoat::cli {

struct EmbeddedHost::Parts {
  explicit Parts(const host::Config& config)
      : engine(config, read_build_context), live(config, host::Role::embedded, engine), front(engine, config) {}
  host::Engine engine;
  host::LiveConfig live;
  host::Front front;
  host::Api api{front.api_parts()};
  host::RequestHandler handler =
      std::bind_front(&host::Api::handle_as, &api, host::Caller::admin("uid:" + std::to_string(::getuid())));
};

EmbeddedHost::EmbeddedHost(const host::Config& config) : parts_(std::make_unique<Parts>(config)) {}

EmbeddedHost::~EmbeddedHost() = default;

HttpResponse EmbeddedHost::handle(const HttpRequest& request) { return host::call_blocking(parts_->handler, request); }

void EmbeddedHost::recover_runs() { parts_->engine.settle(); }

void EmbeddedHost::prepare(const std::string& template_name, const std::stop_token& stop) {
  const auto policy = parts_->engine.policy();
  const auto base = policy->templates.find(template_name);
  if (base == policy->templates.end()) return;
  parts_->engine.preparer().complete({.template_name = template_name, .base = base->second, .steps = say}, stop);
}

}  // namespace sandmoat::cli
