#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include <sandmoat/ask_server.hpp>
#include <sandmoat/plugin.hpp>

#include "signing_keys.hpp"

namespace sandmoat::oidc {

/// What a provider publishes.
struct Published {
  json::Json discovery;
  SigningKeys keys;
  Time fetched_at;
};

/// Keeps up with a provider's discovery document and keys. One thread fetches them, so a stranger's tokens can cause
/// no more than one fetch a second, and no caller waits long for a provider that is down.
class Provider {
 public:
  Provider(Host& host, const Settings& settings);

  void start(HttpClient& client);
  [[nodiscard]] const std::string& issuer() const { return issuer_; }

  // These two throw `unavailable` if the provider has not answered for a day, or not at all.
  std::shared_ptr<const Published> published();
  /// The same, but fetched after this call began.
  std::shared_ptr<const Published> published_now();

  /// One of the URLs in the discovery document. Throws `unsupported` if it has none of that name.
  [[nodiscard]] Url endpoint(const json::Json& discovery, const char* name) const;
  /// Returns the status and the JSON of the answer.
  std::pair<int, json::Json> ask(ServerRequest request, const std::stop_token& stop);

 private:
  void follow(const std::stop_token& stop);
  std::shared_ptr<const Published> fetch(const std::stop_token& stop);
  json::Json get(const Url& url, const std::stop_token& stop);
  [[nodiscard]] std::shared_ptr<const Published> usable() const;  // Needs the mutex held.

  Host& host_;
  std::string issuer_;
  Url issuer_url_;
  Duration refresh_{};
  HttpClient* client_ = nullptr;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::shared_ptr<const Published> published_;
  std::string failure_;  // That of the last fetch, if it failed.
  // Fetches are numbered from 1.
  std::uint64_t wanted_ = 0;
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
  int waiting_ = 0;
  std::jthread thread_;
};

}  // namespace sandmoat::oidc
