#include <sandmoat/fair_share.hpp>

namespace sandmoat {

std::optional<ScopeGuard> FairShare::try_take(const std::string& owner, std::int64_t amount) {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(owner);
  if (!is_fair_share(found == held_.end() ? 0 : found->second, amount, free_)) return std::nullopt;
  held_[owner] += amount;
  free_ -= amount;
  return ScopeGuard([this, owner, amount] {
    const std::scoped_lock giving_back(mutex_);
    free_ += amount;
    if ((held_[owner] -= amount) == 0) held_.erase(owner);
  });
}

}  // namespace sandmoat
