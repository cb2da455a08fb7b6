#include "audit.hpp"

namespace sandmoat::egress {

Audit::Key Audit::key_of(const Decision& decision) {
  return {decision.allowed,     decision.to.host, decision.to.port, decision.reason,
          decision.credentials, decision.model,   decision.service};
}

bool Audit::stands_alone(const Decision& decision, Time now) {
  if (filter_.stands_alone(key_of(decision), now)) return true;
  count(decision, now);
  return false;
}

void Audit::count(const Decision& decision, Time now) {
  if (is_empty()) summary_at_ = now + summary_interval;
  filter_.count(key_of(decision), {decision.allowed, "", 0, decision.reason, {}, "", ""}, decision.count);
}

void Audit::retry_later(Decision decision, Time now) {
  if (unconfirmed_.size() == most_unconfirmed) return count(decision, now);
  if (is_empty()) summary_at_ = now + summary_interval;
  unconfirmed_.push_back(std::move(decision));
}

std::vector<Decision> Audit::take_summary() {
  std::vector<Decision> summary = std::exchange(unconfirmed_, {});
  for (const auto& [key, count] : filter_.take_counts()) {
    const auto& [allowed, host, port, reason, credentials, model, service] = key;
    summary.push_back({.allowed = allowed,
                       .to = {host, port},
                       .reason = reason,
                       .credentials = credentials,
                       .model = model,
                       .service = service,
                       .count = count});
  }
  return summary;
}

}  // namespace sandmoat::egress
