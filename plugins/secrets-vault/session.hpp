#pragma once

#include <mutex>

#include <sandmoat/json.hpp>
#include <sandmoat/plugin.hpp>

namespace sandmoat::vault {

struct Answer {
  int status = 0;
  json::Json body;  ///< Null if it is not JSON.

  /// The status, with Vault's own words for it.
  [[nodiscard]] Error as_error(const std::string& what) const;
};

/// The way to one Vault, and a token for it. It logs in, renews the token, and logs in again when that is refused.
class Session {
 public:
  Session(Host& host, const Settings& settings);

  void start(HttpClient& client) { client_ = &client; }
  /// `path` follows /v1/, and is encoded already.
  Answer read(const std::string& path, const std::stop_token& stop);

 private:
  /// AppRole or Kubernetes.
  struct Login {
    std::string mount;
    std::function<json::Json()> proof;
  };
  struct Token {
    std::string value;
    Time obtained_at;
    Time renew_at;
  };

  static std::optional<Login> read_login(const Settings& settings);
  Answer send(const std::string& path, const std::string& token, const json::Json& body, const std::stop_token& stop);
  /// Returns a token, which is a new one if the present one is `refused` and there is a way to log in.
  std::string token(const std::string& refused, const std::stop_token& stop);
  Token log_in(const Login& login, const std::stop_token& stop);
  Time renew(const std::string& token, const std::stop_token& stop);

  Host& host_;
  Url url_;
  std::string namespace_;
  Duration timeout_;
  std::optional<RotatingSecret> given_token_;
  std::optional<Login> login_;
  HttpClient* client_ = nullptr;
  std::mutex mutex_;  // Held while it logs in, so that a secret id for one use is used once.
  Token token_;
};

}  // namespace sandmoat::vault
