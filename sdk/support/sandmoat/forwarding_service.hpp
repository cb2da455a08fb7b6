#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/service.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a service.
class ForwardingService : public ForwardingPlugin<Service> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  [[nodiscard]] GrantDeclaration declare_grant() const override { return inner_->declare_grant(); }
  void start(HttpClient& client) override { inner_->start(client); }
  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    return inner_->serve(call, request);
  }
  bool holds_data(const std::string& project) override { return inner_->holds_data(project); }
};
static_assert(!std::is_abstract_v<ForwardingService>);

}  // namespace sandmoat
