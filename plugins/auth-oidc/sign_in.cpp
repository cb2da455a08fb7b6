#include "sign_in.hpp"

#include <sandmoat/base64.hpp>

namespace sandmoat::oidc {
namespace {

std::string encode_form(const std::map<std::string, std::string>& form) {
  std::vector<std::string> pairs;
  pairs.reserve(form.size());
  for (const auto& [name, value] : form) pairs.push_back(name + "=" + percent_encode(value));
  return join(pairs, "&");
}

bool lists(const json::Json& discovery, const char* name, const char* item) {
  const json::Json& list = json::member(discovery, name);
  return list.is_array() && std::find(list.begin(), list.end(), item) != list.end();
}

Duration seconds_in(const json::Json& answer, const char* name, double usual) {
  const json::Json& given = json::member(answer, name);
  return Duration(
      static_cast<std::int64_t>(1000 * std::clamp(given.is_number() ? given.get<double>() : usual, 1.0, 86'400.0)));
}

Error provider_refusal(const json::Json& answer) {
  const std::string description = json::text_in(answer, "error_description").substr(0, 300);
  return {code::unauthorized, "the provider refuses: " + json::text_in(answer, "error").substr(0, 100) +
                                  (description.empty() ? "" : " (" + description + ")")};
}

}  // namespace

OAuthClient::OAuthClient(Provider& provider, const Settings& settings)
    : provider_(provider),
      client_id_(settings.get<std::string>("client_id").value_or(settings.get<std::string>("audience").value_or(""))),
      client_secret_(settings.secret("client_secret")),
      scopes_(settings.get<std::vector<std::string>>("scopes")),
      // An ID token's audience is always its client, so any other audience means an access token.
      token_name_(client_id_ == settings.get<std::string>("audience") ? "id_token" : "access_token") {}

// Some providers refuse a request with a scope that they do not know.
std::string OAuthClient::scope(const json::Json& discovery, bool lasting) const {
  if (scopes_) return join(*scopes_, " ");
  std::string scope = "openid";
  for (const char* wanted : {"email", "profile", "groups"}) {
    if (lists(discovery, "scopes_supported", wanted)) scope.append(" ").append(wanted);
  }
  return lasting && lists(discovery, "scopes_supported", "offline_access") ? scope + " offline_access" : scope;
}

std::string OAuthClient::authorization_url() {
  const auto published = provider_.published();
  Url url = provider_.endpoint(published->discovery, "authorization_endpoint");
  const Form form{{"response_type", "code"}, {"client_id", client_id_}, {"scope", scope(published->discovery, false)}};
  url.query += (url.query.empty() ? "" : "&") + encode_form(form);
  return (url.tls ? "https://" : "http://") + url.authority() + request_target(url);
}

json::Json OAuthClient::post(const char* endpoint, Form form, const std::stop_token& stop) {
  const auto published = provider_.published();
  ServerRequest request{"POST",
                        provider_.endpoint(published->discovery, endpoint),
                        {{"content-type", "application/x-www-form-urlencoded"}}};
  form["client_id"] = client_id_;
  if (client_secret_ && lists(published->discovery, "token_endpoint_auth_methods_supported", "client_secret_post") &&
      !lists(published->discovery, "token_endpoint_auth_methods_supported", "client_secret_basic")) {
    form["client_secret"] = client_secret_->value();
  } else if (client_secret_) {
    request.headers["authorization"] =
        "Basic " + to_base64(percent_encode(client_id_) + ":" + percent_encode(client_secret_->value()));
  }
  request.body = encode_form(form);
  auto [status, answer] = provider_.ask(std::move(request), stop);
  if (status == 200 || (status / 100 == 4 && status != 429 && !json::text_in(answer, "error").empty()))
    return std::move(answer);
  throw Error(code::unavailable, std::string("its `") + endpoint + "` answered with status " + std::to_string(status));
}

DeviceAuthorization OAuthClient::begin_device_flow(const std::stop_token& stop) {
  const json::Json answer =
      post("device_authorization_endpoint", {{"scope", scope(provider_.published()->discovery, true)}}, stop);
  if (answer.contains("error")) throw provider_refusal(answer);
  // Google's name for it is the one from a draft of the standard.
  const char* page = answer.contains("verification_uri") ? "verification_uri" : "verification_url";
  DeviceAuthorization begun{json::text_in(answer, "device_code"), json::text_in(answer, "user_code"),
                            json::text_in(answer, page),          json::text_in(answer, "verification_uri_complete"),
                            seconds_in(answer, "interval", 5),    seconds_in(answer, "expires_in", 600)};
  if (begun.device_code.empty() || begun.verification_uri.empty()) {
    throw Error(code::unavailable, "it began the device flow without a code or a page");
  }
  return begun;
}

SignInResult OAuthClient::redeem(const SignInProof& proof, const std::stop_token& stop) {
  Form form{{"grant_type", "refresh_token"}, {"refresh_token", proof.refresh_token}};
  if (!proof.device_code.empty()) {
    form = {{"grant_type", "urn:ietf:params:oauth:grant-type:device_code"}, {"device_code", proof.device_code}};
  } else if (!proof.code.empty()) {
    form = {{"grant_type", "authorization_code"},
            {"code", proof.code},
            {"code_verifier", proof.code_verifier},
            {"redirect_uri", proof.redirect_uri}};
  }
  const json::Json answer = post("token_endpoint", std::move(form), stop);
  const std::string error = json::text_in(answer, "error");
  if (error == "authorization_pending") return {SignInResult::Status::pending};
  if (error == "slow_down") return {SignInResult::Status::slow_down};
  if (!error.empty()) throw provider_refusal(answer);
  SignInResult result{SignInResult::Status::signed_in, json::text_in(answer, token_name_),
                      json::text_in(answer, "refresh_token")};
  if (result.token.empty()) throw Error(code::unauthorized, std::string("the provider gave no `") + token_name_ + "`");
  return result;
}

}  // namespace sandmoat::oidc
