#include "host/control/keys.hpp"

#include <sandmoat/digest.hpp>

#include "host/control/parts.hpp"

namespace sandmoat::host {
namespace {

// Beyond this many, the keys that no call is using are forgotten.
constexpr std::size_t max_idle_keys = 10'000;

}  // namespace

bool Keys::InUse::is_fresh() const {
  return !refused_.stop_requested() &&
         std::chrono::steady_clock::now() < confirmed_at_.load() + std::chrono::seconds(1);
}

Error Keys::refusal() { return {code::unauthorized, "the server does not know this key, or it has expired"}; }

void Keys::set_admin_keys(const std::vector<std::string>& keys) {
  const std::scoped_lock lock(mutex_);
  admin_keys_.clear();
  for (const auto& key : keys) admin_keys_.insert(sha256_hex(key));
}

std::optional<Caller> Keys::last_holder(const std::string& secret) {
  const std::string hash = sha256_hex(secret);
  if (auto admin = admin_with(hash)) return admin;
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(hash);
  return found == known_.end() ? std::nullopt : std::optional(found->second.caller);
}

std::optional<Caller> Keys::admin_with(const std::string& hash) {
  const std::scoped_lock lock(mutex_);
  return admin_keys_.contains(hash) ? std::optional(Caller{"admin"}) : std::nullopt;
}

std::optional<Caller> Keys::look_up(const std::string& secret, const std::string& hash) {
  if (auto admin = admin_with(hash)) return admin;
  if (const auto key = parts_.projects.authenticate(secret)) return Caller{key->id, key->project};
  std::shared_ptr<InUse> in_use;
  if (const std::scoped_lock lock(mutex_); auto entry = known_.extract(hash)) in_use = entry.mapped().in_use.lock();
  if (in_use) in_use->refused_.request_stop();
  return std::nullopt;
}

std::shared_ptr<Keys::InUse> Keys::authenticate(const std::string& secret) {
  const std::string hash = sha256_hex(secret);
  const auto asked_at = std::chrono::steady_clock::now();
  const auto caller = look_up(secret, hash);
  if (!caller) throw refusal();
  const std::scoped_lock lock(mutex_);
  Known& known = known_[hash];
  std::shared_ptr<InUse> key = known.in_use.lock();
  // A reload may have added it to the admin keys, or taken it out and put it back.
  if (key && (key->caller_.actor != caller->actor || key->refused_.stop_requested())) key = nullptr;
  if (!key) key = std::make_shared<InUse>(secret, *caller);
  known = {*caller, key};
  key->confirmed_at_ = asked_at;
  return key;
}

void Keys::confirm(InUse& key) {
  const auto asked_at = std::chrono::steady_clock::now();
  const std::string hash = sha256_hex(key.secret_);
  const auto caller = key.caller_.is_admin() ? admin_with(hash) : look_up(key.secret_, hash);
  if (!caller || caller->actor != key.caller_.actor) key.refused_.request_stop();
  if (key.refused_.stop_requested()) throw refusal();
  key.confirmed_at_ = asked_at;
}

void Keys::confirm_all() {
  std::vector<std::shared_ptr<InUse>> in_use;
  {
    const std::scoped_lock lock(mutex_);
    if (known_.size() > max_idle_keys) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.in_use.expired(); });
    }
    for (const auto& [hash, known] : known_) {
      if (auto key = known.in_use.lock()) in_use.push_back(std::move(key));
    }
  }
  for (const auto& key : in_use) {
    // If the store is down, the key goes stale. Its calls then ask for themselves, and fail closed.
    const auto failure = core::error_from([&] { confirm(*key); });
    if (failure && failure->code() != code::unauthorized) return;
  }
}

}  // namespace sandmoat::host
