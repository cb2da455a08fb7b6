#pragma once

#include <sandmoat/auth.hpp>
#include <sandmoat/forwarding.hpp>

namespace sandmoat {

/// The base of a plugin that wraps an authenticator.
class ForwardingAuthenticator : public ForwardingPlugin<Authenticator> {
 public:
  using ForwardingPlugin::ForwardingPlugin;

  void start(HttpClient& client) override { inner_->start(client); }
  std::optional<Principal> authenticate(const std::string& token) override { return inner_->authenticate(token); }
  [[nodiscard]] std::vector<std::string> named_projects() const override { return inner_->named_projects(); }
};
static_assert(!std::is_abstract_v<ForwardingAuthenticator>);

/// To change this optional interface, derive from this and override `query`.
class ForwardingSignIn : public SignIn {
 public:
  explicit ForwardingSignIn(SignIn& inner) : inner_(inner) {}

  std::string authorization_url() override { return inner_.authorization_url(); }
  DeviceAuthorization begin_device_flow(const std::stop_token& stop) override { return inner_.begin_device_flow(stop); }
  SignInResult redeem(const SignInProof& proof, const std::stop_token& stop) override {
    return inner_.redeem(proof, stop);
  }

 protected:
  SignIn& inner_;
};
static_assert(!std::is_abstract_v<ForwardingSignIn>);

}  // namespace sandmoat
