#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <sandmoat/scope_guard.hpp>

namespace sandmoat {

/// The rule for every bounded resource: an owner may hold up to three quarters of what the others leave. So one owner
/// can use most of an idle server, and there is still room when another arrives. `held` is what the owner has already.
constexpr bool is_fair_share(std::int64_t held, std::int64_t wanted, std::int64_t free) {
  return wanted <= free && (held == 0 || 4 * (held + wanted) <= 3 * (held + free));
}

/// A bounded amount, such as of open streams or buffered bytes, that owners share by `is_fair_share`.
class FairShare {
 public:
  explicit FairShare(std::int64_t capacity) : free_(capacity) {}

  /// Holds the amount until the result is destroyed. Empty if the owner cannot have it now.
  std::optional<ScopeGuard> try_take(const std::string& owner, std::int64_t amount);

 private:
  std::mutex mutex_;
  std::int64_t free_;
  std::map<std::string, std::int64_t> held_;
};

}  // namespace sandmoat
