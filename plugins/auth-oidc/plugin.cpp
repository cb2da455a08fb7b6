// Takes the tokens of one OpenID Connect provider, and gives their holders roles by their claims.
#include <sandmoat/setting_helpers.hpp>

#include "rules.hpp"
#include "sign_in.hpp"

namespace sandmoat::oidc {
namespace {

class OidcAuthenticator : public Authenticator {
 public:
  OidcAuthenticator(Host& host, const Settings& settings)
      : host_(host),
        audience_(settings.get<std::string>("audience").value_or("")),
        offers_sign_in_(settings.get<bool>("sign_in").value_or(true)),
        rules_(settings),
        provider_(host, settings),
        client_(provider_, settings) {
    if (audience_.empty()) throw CheckedSettings("auth-oidc", settings).fault("audience", "must not be empty");
  }

  void start(HttpClient& client) override { provider_.start(client); }
  [[nodiscard]] std::vector<std::string> named_projects() const override { return rules_.named_projects(); }
  Interface* query(std::string_view name) override {
    return offers_sign_in_ && name == SignIn::name ? &client_ : nullptr;
  }

  std::optional<Principal> authenticate(const std::string& text) override {
    const std::optional<Token> token = read_token(text);
    if (!token || json::text_in(token->claims, "iss") != provider_.issuer()) return std::nullopt;
    // What needs no key comes first, so that an old token causes no fetch.
    SigningKeys::require_known_algorithm(*token);
    const Time expires_at = check_claims(token->claims, audience_, host_.now());
    const auto known = provider_.published();
    if (!known->keys.has_signed(*token) &&
        (known->keys.has_key_of(*token) || !provider_.published_now()->keys.has_signed(*token))) {
      throw Error(code::unauthorized, "its signature is not that of one of the provider's keys");
    }
    Principal principal = rules_.apply(token->claims);
    principal.expires_at = expires_at;
    return principal;
  }

 private:
  Host& host_;
  std::string audience_;
  bool offers_sign_in_;
  Rules rules_;
  Provider provider_;
  OAuthClient client_;
};

constexpr std::array rule{
    Setting{"claim", SettingType::text, "Such as groups, or realm_access.roles for one within another.", true},
    Setting{"value", SettingType::text, "What the claim must be, or have in its list.", true},
    Setting{"role", SettingType::text, "admin, member, viewer or metrics.", true},
    Setting{"projects", SettingType::texts, "For a member or a viewer. * stands for all."},
};
constexpr std::array declared_settings{
    Setting{"issuer", SettingType::text, "The provider's URL, exactly as its tokens have it in `iss`.", true},
    Setting{"audience", SettingType::text, "What a token must have in `aud`.", true},
    Setting{"rules", SettingType::tables, "Who gets which role. Every rule that matches counts.", true, rule},
    Setting{"name_claim", SettingType::text,
            "Names a person in the audit trail. Default: a verified email, or else sub."},
    Setting{"client_id", SettingType::text, "The client with which people sign in. Default: the audience."},
    Setting{"client_secret", SettingType::rotating_secret, "If the provider has given that client one."},
    Setting{"scopes", SettingType::texts,
            "Default: openid, and email, profile, groups and offline_access where offered."},
    Setting{"sign_in", SettingType::boolean,
            "False for a provider whose tokens are for programs alone. Default: true."},
    Setting{"refresh", SettingType::duration, "How often the provider's keys are fetched. Default: 5m."},
    plain_http_setting,
};

}  // namespace
}  // namespace sandmoat::oidc

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Authenticator::kind,
    .name = "auth-oidc",
    .version = SANDMOAT_VERSION,
    .summary = "Sign-on through an OpenID Connect provider",
    .settings = sandmoat::oidc::declared_settings,
    .create = sandmoat::construct<sandmoat::oidc::OidcAuthenticator>,
};
