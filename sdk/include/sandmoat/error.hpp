#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace sandmoat {

/// The stable `code` of an API problem document. A code that is not listed here is reported with status 500.
namespace code {
inline constexpr const char* invalid = "invalid_request";
inline constexpr const char* unauthorized = "unauthorized";
inline constexpr const char* forbidden = "forbidden";
inline constexpr const char* not_granted = "not_granted";
inline constexpr const char* not_found = "not_found";
inline constexpr const char* method_not_allowed = "method_not_allowed";
inline constexpr const char* conflict = "conflict";
inline constexpr const char* run_not_ready = "run_not_ready";
inline constexpr const char* run_ended = "run_ended";
inline constexpr const char* output_dropped = "output_dropped";
inline constexpr const char* too_large = "too_large";
inline constexpr const char* unsupported = "unsupported";
inline constexpr const char* limit_reached = "limit_reached";
inline constexpr const char* over_quota = "over_quota";
inline constexpr const char* over_budget = "over_budget";
inline constexpr const char* idempotency_mismatch = "idempotency_mismatch";
inline constexpr const char* no_space = "no_space";
inline constexpr const char* sandbox_failed = "sandbox_failed";
inline constexpr const char* unavailable = "unavailable";
inline constexpr const char* internal = "internal";
}  // namespace code

/// A failure. Outcomes that a caller expects, such as "no such run", are return values instead.
/// The message reaches the user, so it names the cause and holds no secret.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  Error(std::string code, const std::string& message) : std::runtime_error(message), code_(std::move(code)) {}
  [[nodiscard]] const std::string& code() const noexcept { return code_; }

 private:
  std::string code_;
};

}  // namespace sandmoat
