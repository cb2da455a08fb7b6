#pragma once

#include <sandmoat/auth.hpp>

#include "provider.hpp"

namespace sandmoat::oidc {

/// The OAuth client through which people sign in: the code flow with PKCE, the device flow, and refreshing.
class OAuthClient : public SignIn {
 public:
  OAuthClient(Provider& provider, const Settings& settings);

  std::string authorization_url() override;
  DeviceAuthorization begin_device_flow(const std::stop_token& stop) override;
  SignInResult redeem(const SignInProof& proof, const std::stop_token& stop) override;

 private:
  using Form = std::map<std::string, std::string>;

  /// With `lasting`, it also asks for a refresh token that outlives the person's session in the browser.
  [[nodiscard]] std::string scope(const json::Json& discovery, bool lasting) const;
  /// Throws unless the answer is a success, or an OAuth error.
  json::Json post(const char* endpoint, Form form, const std::stop_token& stop);

  Provider& provider_;
  std::string client_id_;
  std::optional<RotatingSecret> client_secret_;
  std::optional<std::vector<std::string>> scopes_;
  const char* token_name_;
};

}  // namespace sandmoat::oidc
