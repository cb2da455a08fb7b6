#include "host/control/keys.hpp"

#include <sandmoat/digest.hpp>

#include "host/control/parts.hpp"

namespace sandmoat::host {
namespace {

// Beyond this many, the keys that no call is using are forgotten.
constexpr std::size_t max_idle_keys = 10'000;
constexpr std::chrono::seconds plugin_answer_life{5};

}  // namespace

bool Keys::InUse::is_fresh() const {
  return !refused_.stop_requested() &&
         std::chrono::steady_clock::now() < confirmed_at_.load() + std::chrono::seconds(1);
}

Error Keys::refusal() { return {code::unauthorized, "the server does not know this key, or it has expired"}; }

void Keys::set_admin_keys(const std::vector<AdminKey>& keys) {
  const std::scoped_lock lock(mutex_);
  admin_actors_.clear();
  for (const AdminKey& key : keys) {
    if (!key.secret.empty()) admin_actors_.emplace(sha256_hex(key.secret), key.actor);
  }
}

std::optional<Caller> Keys::last_holder(const std::string& secret) {
  const std::string hash = sha256_hex(secret);
  if (auto admin = admin_with(hash)) return admin;
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(hash);
  return found == known_.end() ? std::nullopt : std::optional(found->second.answer.holder.caller);
}

std::optional<Caller> Keys::admin_with(const std::string& hash) {
  const std::scoped_lock lock(mutex_);
  const auto found = admin_actors_.find(hash);
  return found == admin_actors_.end() ? std::nullopt : std::optional(Caller::admin(found->second));
}

bool Keys::has_expired(const TokenHolder& holder) const {
  return holder.expires_at && *holder.expires_at <= parts_.host.now();
}

Keys::Answer Keys::ask_issuer(const std::string& secret, const std::string& hash) {
  const Instant now = std::chrono::steady_clock::now();
  if (auto admin = admin_with(hash)) return {{std::move(*admin)}, Issuer::configuration, now};
  // A plugin is never shown one of our own keys.
  if (sign_on_.empty() || core::is_project_key(secret)) {
    const auto key = parts_.projects.authenticate(secret);
    if (!key) throw refusal();
    const RoleBinding role{core::role_of(*key), {key->project}};
    return {{{key->id, {role}}}, Issuer::store, now};
  }
  if (const std::scoped_lock lock(mutex_); known_.contains(hash)) {
    const Answer& last = known_.at(hash).answer;
    if (last.issuer == Issuer::plugin && now < last.asked_at + plugin_answer_life && !has_expired(last.holder)) {
      return last;
    }
  }
  return {sign_on_.authenticate(secret), Issuer::plugin, now};
}

// Remembers the answer, and after a refusal ends the calls that are using the key.
Keys::Answer Keys::look_up(const std::string& secret, const std::string& hash) {
  try {
    Answer answer = ask_issuer(secret, hash);
    const std::scoped_lock lock(mutex_);
    return known_[hash].answer = std::move(answer);
  } catch (const Error& error) {
    if (error.code() != code::unauthorized) throw;
    std::shared_ptr<InUse> in_use;
    if (const std::scoped_lock lock(mutex_); auto entry = known_.extract(hash)) in_use = entry.mapped().in_use.lock();
    if (in_use) in_use->refused_.request_stop();
    throw;
  }
}

std::shared_ptr<Keys::InUse> Keys::authenticate(const std::string& secret, const CallFacts& call) {
  const std::string hash = sha256_hex(secret);
  const auto asked_at = std::chrono::steady_clock::now();
  Answer answer;
  try {
    answer = look_up(secret, hash);
  } catch (const Error& error) {
    parts_.refusals.note(unknown_actor, call, error);
    throw;
  }
  std::unique_lock lock(mutex_);
  Known& known = known_[hash];
  std::shared_ptr<InUse> key = known.in_use.lock();
  std::shared_ptr<InUse> outdated;
  // A reload may have added it to the admin keys, or a plugin may have given its holder other roles.
  if (key && (key->caller() != answer.holder.caller || key->refused_.stop_requested())) outdated.swap(key);
  if (!key) key = std::make_shared<InUse>(secret, answer.holder, answer.issuer);
  known = {std::move(answer), key};
  key->confirmed_at_ = asked_at;
  lock.unlock();
  if (outdated) outdated->refused_.request_stop();
  return key;
}

void Keys::confirm(InUse& key) {
  const auto asked_at = std::chrono::steady_clock::now();
  const std::string hash = sha256_hex(key.secret_);
  std::optional<Caller> caller;
  try {
    caller = key.issuer_ == Issuer::configuration ? admin_with(hash) : look_up(key.secret_, hash).holder.caller;
  } catch (const Error& error) {
    if (error.code() != code::unauthorized) throw;
  }
  if (caller != key.caller()) key.refused_.request_stop();
  if (key.refused_.stop_requested()) throw refusal();
  key.confirmed_at_ = asked_at;
}

std::vector<std::shared_ptr<Keys::InUse>> Keys::all_in_use() {
  const std::scoped_lock lock(mutex_);
  if (known_.size() > max_idle_keys) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.in_use.expired(); });
  }
  std::vector<std::shared_ptr<InUse>> in_use;
  for (const auto& [hash, known] : known_) {
    if (auto key = known.in_use.lock()) in_use.push_back(std::move(key));
  }
  return in_use;
}

// If its issuer is down, a key goes stale. Its calls then ask for themselves, and fail closed.
void Keys::confirm_keys() {
  const std::vector<std::shared_ptr<InUse>> in_use = all_in_use();
  for (const auto& key : in_use) {
    if (has_expired(key->holder_)) key->refused_.request_stop();
  }
  for (const auto& key : in_use) {
    if (key->issuer_ == Issuer::plugin) continue;
    const auto failure = core::error_from([&] { confirm(*key); });
    if (failure && failure->code() != code::unauthorized) return;
  }
}

void Keys::confirm_tokens() {
  for (const auto& key : all_in_use()) {
    if (key->issuer_ == Issuer::plugin) core::error_from([&] { confirm(*key); });
  }
}

}  // namespace sandmoat::host
