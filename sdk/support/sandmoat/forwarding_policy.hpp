#pragma once

#include <sandmoat/forwarding.hpp>
#include <sandmoat/policy.hpp>

namespace sandmoat {

/// The base of a plugin that wraps a policy.
class ForwardingPolicyHook : public ForwardingPlugin<PolicyHook> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  [[nodiscard]] Inspection inspection() const override { return inner_->inspection(); }
  void start(HttpClient& client) override { inner_->start(client); }
  PolicyVerdict decide(const PolicyQuestion& question, const std::stop_token& stop) override {
    return inner_->decide(question, stop);
  }
};
static_assert(!std::is_abstract_v<ForwardingPolicyHook>);

}  // namespace sandmoat
