#include "core/callers.hpp"

#include <sandmoat/digest.hpp>
#include <sandmoat/random.hpp>

#include "core/grants.hpp"

namespace sandmoat::core {
namespace {

constexpr std::string_view key_prefix = "smr_";

}  // namespace

std::string Callers::make_key(const std::string& run) { return random_secret(std::string(key_prefix) + run + "_"); }

std::optional<Identity> Callers::identify(const std::string& address, const std::string& key) {
  // An entry's life counts from before the store is read, so a slow read cannot stretch it.
  const Time asked = parts_.host.now();
  const IdentityPolicy policy = parts_.policy->identity;
  const std::string entry = policy.enabled ? address : address + " " + sha256_hex(key);
  std::unique_lock lock(mutex_);
  // In the second half of its life an entry is renewed, so that open connections need not wait for that at its end.
  if (const auto hit = cache_.find(entry); hit != cache_.end() && asked + policy.cache / 2 < hit->second.valid_until) {
    return hit->second;
  }
  const std::uint64_t refreshes = refreshes_;
  lock.unlock();

  std::optional<Identity> identity;
  const bool answered =
      attempt(parts_.host, "identifying " + address, [&] { identity = look_up(address, key, asked); });
  lock.lock();
  if (auto earlier = cache_.extract(entry); earlier && !answered) identity = std::move(earlier.mapped());
  if (asked >= next_sweep_) {
    std::erase_if(cache_, [&](const auto& cached) { return cached.second.valid_until <= asked; });
    next_sweep_ = asked + std::chrono::minutes(1);
  }
  if (!identity || denied_.contains(identity->run) || parts_.host.now() >= identity->valid_until) return std::nullopt;
  // Do not cache this answer if some run's grants changed while we were reading from the store: it may be out of date.
  if (refreshes == refreshes_) cache_[entry] = *identity;
  return identity;
}

std::optional<Identity> Callers::look_up(const std::string& address, const std::string& key, Time now) {
  const IdentityPolicy policy = parts_.policy->identity;
  Time valid_until = now + policy.cache;
  std::string id;
  if (policy.enabled) {
    const auto epoch = parts_.store.epochs().live_at(address);
    if (!epoch) return std::nullopt;
    id = epoch->run;
    valid_until = std::min(valid_until, epoch->expires_at);
  } else if (key.starts_with(key_prefix)) {
    id = key.substr(key_prefix.size(), key.rfind('_') - key_prefix.size());
    if (id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) return std::nullopt;
  }
  const auto record = id.empty() ? std::nullopt : parts_.store.runs().find(id);
  if (!record) return std::nullopt;
  const Run run = from_record(*record);
  // A key that has leaked to another sandbox is no good there.
  if (run.ending || run.address != address || (!policy.enabled && run.key_hash != sha256_hex(key))) return std::nullopt;
  return Identity{run.id,
                  run.project,
                  run.task,
                  run.agent,
                  run.sandbox,
                  address,
                  policy.enabled,
                  run.expires_at,
                  std::min(valid_until, run.expires_at),
                  grants_of(run, *parts_.policy.get())};
}

void Callers::refresh(const std::string& run) {
  {
    const std::scoped_lock lock(mutex_);
    ++refreshes_;
    std::erase_if(cache_, [&](const auto& cached) { return cached.second.run == run; });
  }
  on_change_(run);
}

void Callers::deny(const std::string& run) {
  {
    const std::scoped_lock lock(mutex_);
    denied_.insert(run);
    std::erase_if(cache_, [&](const auto& cached) { return cached.second.run == run; });
  }
  on_denial_(run);
}

void Callers::forget(const std::string& run) {
  const std::scoped_lock lock(mutex_);
  denied_.erase(run);
}

}  // namespace sandmoat::core
