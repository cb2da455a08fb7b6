#pragma once

#include <mutex>

#include "core/json.hpp"
#include "host/net/http.hpp"

namespace sandmoat::cli {

/// A person's sign-in to one server, as `sandmoat login` keeps it in the state folder. Any thread may use it.
class SavedLogin {
 public:
  SavedLogin(std::string state_dir, std::string url);

  [[nodiscard]] bool exists() const;
  /// Takes the server's answer that the person is signed in.
  void save(const std::string& provider, const Json& answer);
  /// False if there was none.
  bool remove() const;

  /// A token that is good now. If it is about to expire, it is first renewed through `server`, which adds no key.
  std::string token(const host::HttpHandler& server, const std::stop_token& stop);
  /// Sends the request with such a token. If that expires during the call, the failure is one to try again after.
  HttpResponse send(const host::HttpHandler& server, HttpRequest request);

 private:
  struct Tokens {
    std::string provider;
    std::string token;
    std::string refresh_token;
    Time renew_at;
    Time expires_at;
  };

  [[nodiscard]] Tokens read() const;
  void write(const std::string& provider, const Json& answer, const std::string& old_refresh_token);
  void renew(const host::HttpHandler& server, const std::stop_token& stop);
  [[nodiscard]] Error expired(const std::string& cause) const;

  std::string state_dir_;
  std::string url_;
  std::string path_;
  std::mutex mutex_;
  Tokens tokens_;
};

/// `/v1/sign-in/PROVIDER`.
std::string sign_in_path(const std::string& provider);

}  // namespace sandmoat::cli
