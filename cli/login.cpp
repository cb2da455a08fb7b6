#include "cli/login.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <sandmoat/digest.hpp>

#include "cli/text.hpp"
#include "host/config/state_folder.hpp"
#include "host/install/private_file.hpp"

namespace sandmoat::cli {
namespace {

std::string without_last_slash(std::string url) {
  if (url.ends_with('/')) url.pop_back();
  return url;
}

}  // namespace

std::string sign_in_path(const std::string& provider) { return "/v1/sign-in/" + percent_encode(provider); }

// The file is named for the URL, so a token goes only to the server that it was made for.
SavedLogin::SavedLogin(std::string state_dir, std::string url)
    : state_dir_(std::move(state_dir)),
      url_(without_last_slash(std::move(url))),
      path_(state_dir_ + "/logins/" + sha256_hex(url_).substr(0, 32) + ".json") {}

bool SavedLogin::exists() const { return ::access(path_.c_str(), F_OK) == 0; }

bool SavedLogin::remove() const {
  if (::unlink(path_.c_str()) == 0) return true;
  if (errno != ENOENT) throw file_error(path_, errno);
  return false;
}

Error SavedLogin::expired(const std::string& cause) const {
  return {code::unauthorized, "your sign-in to " + url_ + " " + cause + "; run `sandmoat login` again"};
}

SavedLogin::Tokens SavedLogin::read() const {
  try {
    const Json saved = Json::parse(read_file(path_, 1 * MiB).value_or(""));
    return {saved.at("provider"), saved.at("token"), saved.at("refresh_token"),
            Time(Duration(saved.at("renew_at").get<std::int64_t>())),
            Time(Duration(saved.at("expires_at").get<std::int64_t>()))};
  } catch (const Json::exception&) {
    throw expired("cannot be read from " + path_);
  }
}

void SavedLogin::save(const std::string& provider, const Json& answer) {
  host::prepare_state_folder(state_dir_);
  const std::string folder = state_dir_ + "/logins";
  if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) throw file_error(folder, errno);
  const std::scoped_lock lock(mutex_);
  write(provider, answer, "");
}

// A provider that gives no new refresh token means the old one to stay.
void SavedLogin::write(const std::string& provider, const Json& answer, const std::string& old_refresh_token) {
  constexpr double for_ever = 1e9;
  const double seconds = answer.at("expires_in").is_null() ? for_ever : answer.at("expires_in").get<double>();
  const Duration life(static_cast<std::int64_t>(1000 * std::clamp(seconds, 0.0, for_ever)));
  const Time expires_at = system_now() + life;
  const Json& refresh_token = answer.at("refresh_token");
  tokens_ = {provider, answer.at("token"),
             refresh_token.is_null() ? old_refresh_token : refresh_token.get<std::string>(),
             expires_at - std::min<Duration>(life / 4, std::chrono::minutes(1)), expires_at};
  const Json saved{{"url", url_},
                   {"provider", provider},
                   {"token", tokens_.token},
                   {"refresh_token", tokens_.refresh_token},
                   {"renew_at", tokens_.renew_at.time_since_epoch().count()},
                   {"expires_at", tokens_.expires_at.time_since_epoch().count()}};
  host::write_private_file(path_, to_text(saved) + "\n", host::Placing::replace);
}

// Many providers take a refresh token only once, and sign the person out if it comes again. So commands take turns.
void SavedLogin::renew(const host::HttpHandler& server, const std::stop_token& stop) {
  const std::string folder = state_dir_ + "/logins";
  const Fd turn(checked(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder));
  checked(::flock(turn.get(), LOCK_EX), folder);
  tokens_ = read();
  if (system_now() < tokens_.renew_at) return;
  if (tokens_.refresh_token.empty()) throw expired("has expired");

  StringReader body(to_text({{"refresh_token", tokens_.refresh_token}}));
  const HttpResponse response =
      server({"POST", sign_in_path(tokens_.provider) + "/token", {{"content-type", "application/json"}}, &body, stop});
  const Json answer = Json::parse(read_all(response.body.get(), 1, "the server's answer"), nullptr, false);
  if (response.status == 200 && answer.contains("token")) return write(tokens_.provider, answer, tokens_.refresh_token);
  const std::string cause = answer.contains("detail") && answer.at("detail").is_string()
                                ? answer.at("detail").get<std::string>()
                                : "the server answered with status " + std::to_string(response.status);
  if (response.status >= 500 || response.status == 429)
    throw Error(code::unavailable, "cannot renew your sign-in: " + cause);
  throw expired("cannot be renewed: " + cause);
}

std::string SavedLogin::token(const host::HttpHandler& server, const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  if (tokens_.token.empty()) tokens_ = read();
  try {
    if (system_now() >= tokens_.renew_at) renew(server, stop);
  } catch (const Error&) {
    if (system_now() >= tokens_.expires_at) throw;
  }
  if (printable(tokens_.token) != tokens_.token) throw expired("has a token with a control character");
  return tokens_.token;
}

HttpResponse SavedLogin::send(const host::HttpHandler& server, HttpRequest request) {
  const std::string used = token(server, request.stop);
  request.headers["authorization"] = "Bearer " + used;
  HttpResponse response = server(request);
  if (response.status == 401 && token(server, request.stop) != used) {
    throw Error(code::unavailable, "your token expired during the call");
  }
  return response;
}

}  // namespace sandmoat::cli
