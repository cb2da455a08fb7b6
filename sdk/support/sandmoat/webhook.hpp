#pragma once

#include <sandmoat/ask_server.hpp>
#include <sandmoat/setting_helpers.hpp>

namespace sandmoat {

/// Posts JSON to one URL, and signs it as the Standard Webhooks specification says. It needs OpenSSL.
class Webhook {
 public:
  /// The plugin declares these three, and `timeout` if the operator may set that.
  static constexpr Setting url_setting{"url", SettingType::text, "Where to post.", true};
  static constexpr Setting token_setting{"token", SettingType::rotating_secret, "Sent as a bearer token."};
  static constexpr Setting signing_key_setting{"signing_key", SettingType::rotating_secret,
                                               "Signs each request with HMAC-SHA256."};

  Webhook(const std::string& plugin, Host& host, const Settings& settings, Duration usual_timeout);

  /// `id` is the same when a message is repeated. Returns the answer's body, and throws unless its status is 2xx.
  std::string post(HttpClient& client, const std::string& id, std::string json, const std::stop_token& stop) const;

 private:
  Host& host_;
  Url url_;
  Duration timeout_;
  std::optional<RotatingSecret> token_;
  std::optional<RotatingSecret> signing_key_;
};

}  // namespace sandmoat
