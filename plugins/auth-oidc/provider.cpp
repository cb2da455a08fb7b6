#include "provider.hpp"

#include <sandmoat/setting_helpers.hpp>

namespace sandmoat::oidc {
namespace {

using namespace std::chrono_literals;

constexpr Duration answer_timeout = 10s;
constexpr Duration least_fetch_interval = 1s;
constexpr Duration retry_interval = 2s;
constexpr Duration longest_wait = 5s;
// Otherwise tokens with made-up key ids could keep all the server's threads for new callers waiting.
constexpr int most_waiting = 4;
// A key that the provider has withdrawn must stop working at some time, even if we cannot reach it.
constexpr Duration key_lifetime = 24h;

}  // namespace

Provider::Provider(Host& host, const Settings& settings)
    : host_(host), issuer_(settings.get<std::string>("issuer").value_or("")) {
  const CheckedSettings checked("auth-oidc", settings);
  issuer_url_ = checked.secure_url("issuer", host.matcher());
  refresh_ = checked.duration("refresh", 5min, 1s, 12h, "1s to 12h");
}

void Provider::start(HttpClient& client) {
  client_ = &client;
  thread_ = std::jthread([this](const std::stop_token& stop) { follow(stop); });
}

std::pair<int, json::Json> Provider::ask(ServerRequest request, const std::stop_token& stop) {
  request.headers["accept"] = "application/json";
  const std::string what = "the answer of " + request.url.authority() + request.url.path;
  const ServerAnswer answer = ask_server(*client_, std::move(request), answer_timeout, stop);
  return {answer.status,
          json::parse(answer.body, code::unavailable, what + ", with status " + std::to_string(answer.status) + ",")};
}

json::Json Provider::get(const Url& url, const std::stop_token& stop) {
  auto [status, body] = ask({.url = url}, stop);
  if (status == 200) return std::move(body);
  throw Error(code::unavailable, url.authority() + url.path + " answered with status " + std::to_string(status));
}

Url Provider::endpoint(const json::Json& discovery, const char* name) const {
  const auto url = parse_url(json::text_in(discovery, name), host_.matcher());
  if (!url) throw Error(code::unsupported, std::string("the provider has no `") + name + "`");
  if (issuer_url_.tls && !url->tls)
    throw Error(code::unsupported, std::string("the provider's `") + name + "` is not https");
  return *url;
}

std::shared_ptr<const Published> Provider::fetch(const std::stop_token& stop) {
  Url url = issuer_url_;
  if (url.path.ends_with('/')) url.path.pop_back();
  url.path += "/.well-known/openid-configuration";
  json::Json discovery = get(url, stop);
  if (const std::string own = json::text_in(discovery, "issuer"); own != issuer_) {
    throw Error(code::unavailable,
                "the provider calls itself '" + own.substr(0, 200) + "', so `issuer` must be exactly that");
  }
  SigningKeys keys(get(endpoint(discovery, "jwks_uri"), stop));
  return std::make_shared<const Published>(Published{std::move(discovery), std::move(keys), host_.now()});
}

void Provider::follow(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    ++begun_;
    lock.unlock();
    std::shared_ptr<const Published> fresh;
    std::string failure;
    try {
      fresh = fetch(stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    if (stop.stop_requested()) return;
    if (fresh && !failure_.empty()) host_.log(LogLevel::info, "the provider " + issuer_ + " answers again");
    if (!fresh && failure != failure_)
      host_.log(LogLevel::warning, "cannot get the keys of " + issuer_ + ": " + failure);
    if (fresh) published_ = fresh;
    failure_ = failure;
    ++finished_;
    changed_.notify_all();
    changed_.wait_for(lock, stop, least_fetch_interval, [] { return false; });
    changed_.wait_for(lock, stop, (fresh ? refresh_ : retry_interval) - least_fetch_interval,
                      [this] { return wanted_ > begun_; });
  }
}

std::shared_ptr<const Published> Provider::usable() const {
  if (published_ && host_.now() < published_->fetched_at + key_lifetime) return published_;
  throw Error(code::unavailable, failure_.empty() ? "the provider has not answered yet" : failure_);
}

std::shared_ptr<const Published> Provider::published() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, longest_wait, [this] { return finished_ > 0; });
  return usable();
}

std::shared_ptr<const Published> Provider::published_now() {
  std::unique_lock lock(mutex_);
  const std::uint64_t next = wanted_ = begun_ + 1;
  changed_.notify_all();
  if (waiting_ == most_waiting) throw Error(code::unavailable, "too many tokens are waiting for the provider's keys");
  ++waiting_;
  const ScopeGuard on_leaving([this] { --waiting_; });
  // A provider that is failing is not waited for.
  if (!changed_.wait_for(lock, longest_wait, [&] { return finished_ >= next || !failure_.empty(); })) {
    throw Error(code::unavailable, "the provider is slow to answer");
  }
  if (!failure_.empty()) throw Error(code::unavailable, failure_);
  return usable();
}

}  // namespace sandmoat::oidc
