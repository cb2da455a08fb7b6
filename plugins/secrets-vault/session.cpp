#include "session.hpp"

#include <sandmoat/ask_server.hpp>
#include <sandmoat/setting_helpers.hpp>

namespace sandmoat::vault {
namespace {

using json::Json;
using namespace std::chrono_literals;

// A 403 may also mean that the token's policy does not cover a path, which a new token will not mend.
constexpr Duration least_login_interval = 2s;
constexpr const char* service_account_token = "/var/run/secrets/kubernetes.io/serviceaccount/token";

// Halfway through the lease in an answer to a login or a renewal.
Time renewal_time(const Answer& answer, Time now) {
  const Json& lease = json::member(json::member(answer.body, "auth"), "lease_duration");
  const double seconds = lease.is_number() ? std::min(lease.get<double>(), 1e9) : 0;
  return seconds > 0 ? now + Duration(static_cast<std::int64_t>(seconds * 500)) : Time::max();
}

}  // namespace

Error Answer::as_error(const std::string& what) const {
  const Json& errors = json::member(body, "errors");
  std::string words =
      errors.is_array() && !errors.empty() && errors.front().is_string() ? errors.front().get<std::string>() : "";
  std::ranges::replace_if(words, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  return {status / 100 == 4 ? code::forbidden : code::unavailable,
          "Vault answered " + what + " with status " + std::to_string(status) +
              (words.empty() ? "" : ": " + std::string(trim(words.substr(0, 300))))};
}

Session::Session(Host& host, const Settings& settings)
    : host_(host),
      namespace_(settings.get<std::string>("namespace").value_or("")),
      given_token_(settings.secret("token")),
      login_(read_login(settings)) {
  const CheckedSettings checked("secrets-vault", settings);
  url_ = checked.secure_url("url", host.matcher());
  while (url_.path.ends_with('/')) url_.path.pop_back();
  timeout_ = checked.duration("timeout", 5s, 100ms, 1min, "100ms to 1m");
  if (percent_encode(namespace_, true) != namespace_)
    throw checked.fault("namespace", "must be a path such as team/red");
  if (settings.values.count("token") + settings.values.count("approle") + settings.values.count("kubernetes") != 1) {
    throw checked.fault("token",
                        "is one way to log in, and `approle` and `kubernetes` are the others; give exactly one");
  }
}

std::optional<Session::Login> Session::read_login(const Settings& settings) {
  if (const auto table = settings.table("approle")) {
    return Login{table->get<std::string>("mount").value_or("approle"),
                 [role_id = table->get<std::string>("role_id").value_or(""), secret_id = table->secret("secret_id")] {
                   Json proof{{"role_id", role_id}};
                   if (secret_id) proof["secret_id"] = secret_id->value();
                   return proof;
                 }};
  }
  const auto table = settings.table("kubernetes");
  if (!table) return std::nullopt;
  return Login{table->get<std::string>("mount").value_or("kubernetes"),
               [role = table->get<std::string>("role").value_or(""),
                file = table->get<std::string>("token_file").value_or(service_account_token)] {
                 // Kubernetes replaces the token, so it is read for each login.
                 const auto jwt = read_file(file, 64 * KiB);
                 if (!jwt) throw file_error(file, errno);
                 return Json{{"role", role}, {"jwt", trim(*jwt)}};
               }};
}

Answer Session::send(const std::string& path, const std::string& token, const Json& body, const std::stop_token& stop) {
  ServerRequest request{body.is_null() ? "GET" : "POST", url_, {{"x-vault-request", "true"}}, json::write(body)};
  request.url.path += "/v1/" + path;
  if (!token.empty()) request.headers["x-vault-token"] = token;
  if (!namespace_.empty()) request.headers["x-vault-namespace"] = namespace_;
  const ServerAnswer answer = ask_server(*client_, std::move(request), timeout_, stop);
  try {
    return {answer.status, json::parse(answer.body, code::unavailable, "the answer")};
  } catch (const Error&) {
    return {answer.status};
  }
}

Session::Token Session::log_in(const Login& login, const std::stop_token& stop) {
  const Answer answer = send("auth/" + percent_encode(login.mount, true) + "/login", "", login.proof(), stop);
  const std::string value = json::text_in(json::member(answer.body, "auth"), "client_token");
  if (answer.status != 200 || value.empty() || percent_encode(value) != value) throw answer.as_error("the login");
  return {value, host_.now(), renewal_time(answer, host_.now())};
}

// Returns when to do so again. A token that cannot be renewed is used until it is refused.
Time Session::renew(const std::string& token, const std::stop_token& stop) {
  const Answer answer = send("auth/token/renew-self", token, Json::object(), stop);
  if (answer.status == 200) return renewal_time(answer, host_.now());
  return answer.status / 100 == 4 && answer.status != 429 ? Time::max() : host_.now() + 10s;
}

std::string Session::token(const std::string& refused, const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  if (given_token_) {
    if (const std::string value = header_value_of(*given_token_); value != token_.value) token_ = {value};
  } else if (login_ && (token_.value.empty() ||
                        (token_.value == refused && host_.now() >= token_.obtained_at + least_login_interval))) {
    token_ = log_in(*login_, stop);
  }
  if (host_.now() >= token_.renew_at) token_.renew_at = renew(token_.value, stop);
  return token_.value;
}

Answer Session::read(const std::string& path, const std::stop_token& stop) {
  const std::string first = token("", stop);
  Answer answer = send(path, first, {}, stop);
  if (answer.status != 403) return answer;
  const std::string second = token(first, stop);
  return second == first ? answer : send(path, second, {}, stop);
}

}  // namespace sandmoat::vault
