#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/http.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat {

enum class AccessRole : std::uint8_t {
  metrics,  ///< Reads `/metrics` alone.
  viewer,   ///< Reads the runs, events and results of its projects, and changes nothing.
  member,   ///< Makes runs in its projects, and works in them.
  admin,    ///< May do everything.
};

/// In `RoleBinding::projects`, it stands for all of them.
inline constexpr const char* every_project = "*";

struct RoleBinding {
  AccessRole role = AccessRole::viewer;
  std::vector<std::string> projects;  ///< Only for a `viewer` or a `member`.
  bool operator==(const RoleBinding&) const = default;
};

/// Who holds a token.
struct Principal {
  /// Their name in the audit trail, such as an email address: 1 to 256 bytes, with no control character.
  std::string subject;
  std::vector<RoleBinding> roles;  ///< They add up. With none, every call is refused.
  std::optional<Time> expires_at;  ///< The token's calls and streams end then.
};

/// Says who a bearer token is. The host asks each such plugin in turn, about every token that is none of its own keys.
class Authenticator : public Plugin {
 public:
  static constexpr const char* kind = "auth";

  /// Called once, first. Until then the plugin touches nothing, as it may only be there for `config check`. It must
  /// not fail because its provider is down. `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// Anyone who can reach the server chooses `token`. Returns nothing if it is not this plugin's to judge. Throws
  /// `unauthorized` if it is, but is not valid, and `unavailable` if the plugin cannot tell now. No message may repeat
  /// the token. The host asks again every 5 seconds while a token is in use.
  virtual std::optional<Principal> authenticate(const std::string& token) = 0;
  /// The projects that its settings name, so that `config check` can warn of a misspelt one. It may come before
  /// `start`.
  [[nodiscard]] virtual std::vector<std::string> named_projects() const { return {}; }
};

/// The start of OAuth's device flow, in RFC 8628's terms.
struct DeviceAuthorization {
  std::string device_code;
  std::string user_code;
  std::string verification_uri;
  std::string verification_uri_complete;  ///< Empty if the provider has none.
  Duration interval{};
  Duration expires_in{};
};

/// What a client has to show for a token. It has one of `code`, `device_code` and `refresh_token`.
struct SignInProof {
  std::string code;
  std::string code_verifier;  ///< These two go with `code`.
  std::string redirect_uri;
  std::string device_code;
  std::string refresh_token;
};

struct SignInResult {
  enum class Status : std::uint8_t { signed_in, pending, slow_down };
  Status status = Status::pending;
  std::string token;          ///< One that `Authenticator::authenticate` takes.
  std::string refresh_token;  ///< Empty if the provider gave none.
};

/// What an authenticator offers through `query` if people can sign in with it, in the console and with `sandmoat
/// login`. Anyone who can reach the server can cause these calls.
class SignIn : public Interface {
 public:
  static constexpr const char* name = "sign-in/1";

  /// Where a browser starts the code flow. The console adds `redirect_uri`, `state` and its PKCE challenge to the
  /// query.
  virtual std::string authorization_url() = 0;
  virtual DeviceAuthorization begin_device_flow(const std::stop_token& stop) = 0;
  /// Throws `unauthorized`, with the cause, if the provider refuses.
  virtual SignInResult redeem(const SignInProof& proof, const std::stop_token& stop) = 0;
};

}  // namespace sandmoat
