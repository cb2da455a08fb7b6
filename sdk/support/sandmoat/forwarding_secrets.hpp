#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/secrets.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a source of secrets.
class ForwardingSecretSource : public ForwardingPlugin<SecretSource> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  void start(HttpClient& client) override { inner_->start(client); }
  FetchedSecret fetch(const SecretParameters& parameters, const std::stop_token& stop) override {
    return inner_->fetch(parameters, stop);
  }
};
static_assert(!std::is_abstract_v<ForwardingSecretSource>);

}  // namespace sandmoat
