#include "core/retention.hpp"

namespace sandmoat::core {

Duration settle_retention(Store& store, const Policy& policy) {
  const std::optional<Retention> stored = store.runs().retention();
  // A command's own configuration does not overrule that of a server on the same store.
  if (policy.retention && !(policy.embedded && stored && stored->set_by_server)) {
    const Retention named{*policy.retention, !policy.embedded};
    if (named != stored) store.runs().set_retention(named);
    return named.length;
  }
  return stored ? stored->length : usual_retention;
}

void prune_records(Store& store, const Policy& policy, Time now) {
  if (policy.prunes) store.prune(now - settle_retention(store, policy), now);
}

}  // namespace sandmoat::core
