#include "audit.hpp"

namespace sandmoat::egress {

Audit::Key Audit::key_of(const Decision& decision) {
  return {decision.allowed,     decision.to.host, decision.to.port, decision.reason,
          decision.credentials, decision.model,   decision.service};
}

bool Audit::stands_alone(const Decision& decision, Time now) {
  if (now >= minute_ends_) {
    minute_ends_ = now + std::chrono::minutes(1);
    alone_ = 0;
    seen_.clear();
  }
  const bool first = seen_.size() < most && seen_.insert(key_of(decision)).second;
  if (alone_++ < most || first) return true;
  count(decision, now);
  return false;
}

void Audit::count(const Decision& decision, Time now) {
  Key key = key_of(decision);
  if (is_empty()) summary_at_ = now + summary_interval;
  if (counted_.size() >= most && !counted_.contains(key)) key = {decision.allowed, "", 0, decision.reason, {}, "", ""};
  counted_[key] += decision.count;
}

void Audit::retry_later(Decision decision, Time now) {
  if (unconfirmed_.size() == most_unconfirmed) return count(decision, now);
  if (is_empty()) summary_at_ = now + summary_interval;
  unconfirmed_.push_back(std::move(decision));
}

std::vector<Decision> Audit::take_summary() {
  std::vector<Decision> summary = std::exchange(unconfirmed_, {});
  for (const auto& [key, count] : std::exchange(counted_, {})) {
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
