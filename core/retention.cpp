#include "core/retention.hpp"

namespace sandmoat::core {

Duration settle_retention(Store& store, const Policy& policy) {
  constexpr std::chrono::days usual{30};
  auto* kept = offered_by<RetentionStore>(store);
  if (kept == nullptr) return policy.retention.value_or(usual);
  const std::optional<Retention> stored = kept->retention();
  // A command's own configuration does not overrule that of a server on the same store.
  if (policy.retention && !(policy.embedded && stored && stored->set_by_server)) {
    const Retention named{*policy.retention, !policy.embedded};
    if (named != stored) kept->set_retention(named);
    return named.length;
  }
  return stored ? stored->length : usual;
}

void prune_records(Store& store, const Policy& policy, Time now) {
  // Where the store cannot say what its server keeps, a command that was not told does not guess.
  const bool guessing = policy.embedded && !policy.retention && offered_by<RetentionStore>(store) == nullptr;
  if (policy.prunes && !guessing) store.prune(now - settle_retention(store, policy), now);
}

}  // namespace sandmoat::core
