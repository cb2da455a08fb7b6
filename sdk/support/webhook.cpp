#include <sandmoat/base64.hpp>
#include <sandmoat/digest.hpp>
#include <sandmoat/webhook.hpp>

namespace sandmoat {
namespace {

// The specification's own form of a key is `whsec_` and Base64. Any other text is the key itself.
std::string signing_bytes(const RotatingSecret& secret) {
  constexpr std::string_view prefix = "whsec_";
  std::string text = secret.value();
  if (!text.starts_with(prefix)) return text;
  auto bytes = from_base64(text.substr(prefix.size()));
  if (!bytes || bytes->empty()) {
    throw Error(code::invalid, "the key in " + secret.source + " starts with whsec_, so the rest must be Base64");
  }
  return std::move(*bytes);
}

}  // namespace

Webhook::Webhook(const std::string& plugin, Host& host, const Settings& settings, Duration usual_timeout)
    : host_(host),
      url_(CheckedSettings(plugin, settings).url(url_setting.name, host.matcher())),
      timeout_(CheckedSettings(plugin, settings)
                   .duration("timeout", usual_timeout, Duration(10), std::chrono::minutes(1), "10ms to 1m")),
      token_(settings.secret(token_setting.name)),
      signing_key_(settings.secret(signing_key_setting.name)) {
  if (token_) header_value_of(*token_);
  if (signing_key_) signing_bytes(*signing_key_);
}

std::string Webhook::post(HttpClient& client, const std::string& id, std::string json,
                          const std::stop_token& stop) const {
  const std::string seconds = std::to_string(std::chrono::system_clock::to_time_t(host_.now()));
  Headers headers{{"content-type", "application/json"}, {"webhook-id", id}, {"webhook-timestamp", seconds}};
  if (token_) headers["authorization"] = "Bearer " + header_value_of(*token_);
  if (signing_key_) {
    headers["webhook-signature"] =
        "v1," + to_base64(hmac_sha256(signing_bytes(*signing_key_), id + "." + seconds + "." + json));
  }
  ServerAnswer answer = ask_server(client, {"POST", url_, std::move(headers), std::move(json)}, timeout_, stop);
  if (!answer.is_success()) {
    throw Error(code::unavailable, url_.server.text() + " answered with status " + std::to_string(answer.status));
  }
  return std::move(answer.body);
}

}  // namespace sandmoat
