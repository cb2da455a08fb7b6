#pragma once

#include <memory>

#include <sandmoat/fair_share.hpp>

#include "core/journal.hpp"
#include "host/control/caller.hpp"
#include "host/control/refusals.hpp"

namespace sandmoat::host {

/// Whom an `auth` plugin has vouched for.
struct TokenHolder {
  Caller caller;
  std::optional<Time> expires_at;
};

/// The operator's `auth` plugins, and the ways in which people sign in with them.
class SignOn {
 public:
  struct Provider {
    std::string name;
    std::string actor_prefix;  ///< Keeps its subjects apart from another's, and from our own actors.
    std::unique_ptr<Authenticator> plugin;
  };
  SignOn(Host& host, core::Journal& journal, Refusals& refusals, std::vector<Provider> providers)
      : host_(host), journal_(journal), refusals_(refusals), providers_(std::move(providers)) {}

  [[nodiscard]] bool empty() const { return providers_.empty(); }
  /// Throws `unauthorized`, with the cause, unless a plugin vouches for the token. It may wait for a provider.
  [[nodiscard]] TokenHolder authenticate(const std::string& token) const;

  // Anyone may make the calls below. Each waits for the provider.

  /// The names of those with which people can sign in. It does not block.
  [[nodiscard]] std::vector<std::string> sign_in_names() const;
  std::string authorization_url(const std::string& name);
  DeviceAuthorization begin_device_flow(const std::string& name, const std::stop_token& stop);

  struct Redeemed {
    SignInResult result;
    TokenHolder holder;  ///< Once they are signed in.
  };
  /// A person who would have no role is refused here, and gets no token.
  Redeemed redeem(const std::string& name, const SignInProof& proof, const CallFacts& call,
                  const std::stop_token& stop);

 private:
  void use_sign_in(const std::string& name, const std::function<void(SignIn&)>& step);
  [[nodiscard]] Error public_form(const Provider& provider, const Error& error) const;

  Host& host_;
  core::Journal& journal_;
  Refusals& refusals_;
  std::vector<Provider> providers_;
  FairShare sign_ins_{32};
};

}  // namespace sandmoat::host
