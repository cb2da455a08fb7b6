#pragma once

#include <map>
#include <mutex>
#include <string>

#include <sandmoat/runtime.hpp>

namespace sandmoat::launch {

/// 256 bits from the kernel.
std::string random_hex();

/// The platform tokens of this host's sidecars. They are random values that only this process can vouch for.
class Tokens {
 public:
  explicit Tokens(const Clock& clock) : clock_(clock) {}

  /// Replaces the sandbox's token. Every token has the same length.
  std::string issue(const Sandbox& sandbox);
  void withdraw(const std::string& sandbox);
  std::optional<TokenReview> review(const std::string& token);

 private:
  struct Issued {
    std::string uid;
    std::string secret;
    Time expires_at;
  };
  const Clock& clock_;
  std::mutex mutex_;
  std::map<std::string, Issued> issued_;  // By sandbox.
};

}  // namespace sandmoat::launch
