#include "core/revocations.hpp"

#include "core/events.hpp"

namespace sandmoat::core {
namespace {

// How long a caller waits to hear that its revocation is stored.
constexpr std::chrono::seconds confirmation_timeout{3};

Error no_such_key(const std::string& project, const std::string& id) {
  return {code::not_found, "the project " + project + " has no key '" + id + "'"};
}

}  // namespace

bool Revocations::remove(const Name& name, const std::string& actor) {
  return parts_.journal.record(name.first, "", {note_of(KeyRevoked{name.second}, actor)}, [&](std::span<Event> events) {
    return parts_.store.projects().remove_key(name.first, name.second, events);
  });
}

void Revocations::revoke(const std::string& project, const std::string& id, const std::string& actor) {
  const Name name(project, id);
  // An embedded host checks no keys, and is gone in a moment. There only the store counts.
  if (parts_.policy->embedded) {
    if (!remove(name, actor)) throw no_such_key(project, id);
    return;
  }
  std::unique_lock lock(mutex_);
  if (unconfirmed_.size() >= max_waiting) {
    std::erase_if(unconfirmed_, [](const auto& entry) { return entry.second->state == State::stored; });
  }
  if (unconfirmed_.size() >= max_waiting && !unconfirmed_.contains(name)) {
    throw Error(code::limit_reached, "the key was not revoked: 10000 revocations wait for the store already");
  }
  const auto [entry, added] = unconfirmed_.try_emplace(name, std::make_shared<Revocation>(Revocation{.actor = actor}));
  const std::shared_ptr<Revocation> revocation = entry->second;
  if (added || revocation->state == State::failed) {
    revocation->state = State::writing;
    parts_.executor.post(Job::record, project, [this, name, revocation] { store(name, revocation); });
  }
  changed_.wait_for(lock, confirmation_timeout, [&] { return revocation->state != State::writing; });
  if (revocation->state == State::stored) {
    unconfirmed_.erase(name);
    return;
  }
  const Error cause = revocation->failure.value_or(Error(code::unavailable, "the store has not answered in 3 seconds"));
  // A plain copy would share its text with the worker's, through a count that ThreadSanitizer cannot see.
  if (!unconfirmed_.contains(name)) throw Error(cause.code(), cause.what());
  throw Error(cause.code(),
              "this server refuses the key now, but could not store that yet, so the key still works on other servers "
              "and after a restart. Repeat the call until it succeeds. The cause: " +
                  std::string(cause.what()));
}

bool Revocations::store(const Name& name, const std::shared_ptr<Revocation>& revocation) {
  bool removed = false;
  std::optional<Error> failure = error_from([&] { removed = remove(name, revocation->actor); });
  const std::scoped_lock lock(mutex_);
  // If the key is gone after a try that failed, then that try lost only its reply.
  if (!failure && !removed && !revocation->failure) failure = no_such_key(name.first, name.second);
  const bool hopeless = failure && (failure->code() == code::not_found || failure->code() == code::invalid);
  if (hopeless) unconfirmed_.erase(name);
  revocation->state = failure ? State::failed : State::stored;
  revocation->failure = failure;
  changed_.notify_all();
  return !failure || hopeless;
}

bool Revocations::refuses(const KeyRecord& key) {
  const std::scoped_lock lock(mutex_);
  return unconfirmed_.contains({key.project, key.id});
}

std::vector<std::string> Revocations::retry() {
  std::unique_lock lock(mutex_);
  const auto all = unconfirmed_;
  std::vector<std::string> waiting;
  bool store_works = true;
  for (const auto& [name, revocation] : all) {
    if (store_works && revocation->state == State::failed) {
      revocation->state = State::writing;
      lock.unlock();
      store_works = store(name, revocation);
      lock.lock();
    }
    if (revocation->state != State::stored && unconfirmed_.contains(name)) waiting.push_back(name.second);
  }
  return waiting;
}

}  // namespace sandmoat::core
