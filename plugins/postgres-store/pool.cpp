#include "pool.hpp"

#include <algorithm>

namespace sandmoat::postgres {

ScopeGuard Pool::await_turn(const std::set<std::string>& locks) {
  const auto is_held = [this](const std::string& name) { return held_locks_.contains(name); };
  std::unique_lock lock(mutex_);
  if (!freed_.wait_for(lock, server_.timeout, [&] { return in_use_ < size && std::ranges::none_of(locks, is_held); })) {
    throw Error(code::unavailable, "the PostgreSQL store is too slow to take more work");
  }
  ++in_use_;
  held_locks_.insert(locks.begin(), locks.end());
  return ScopeGuard([this, &locks] {
    const std::scoped_lock leaving(mutex_);
    --in_use_;
    for (const std::string& name : locks) held_locks_.erase(name);
    freed_.notify_all();
  });
}

std::unique_ptr<PostgresConnection> Pool::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  auto connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

// Returns false if the connection is dead. Then the others probably are too, and are dropped.
bool Pool::put_back(std::unique_ptr<PostgresConnection> connection) {
  const bool alive = connection->reset();
  std::vector<std::unique_ptr<PostgresConnection>> dropped;  // They are closed after the mutex is released.
  const std::scoped_lock lock(mutex_);
  if (alive) {
    idle_.push_back(std::move(connection));
  } else {
    dropped.swap(idle_);
  }
  return alive;
}

void Pool::use(const sql::Database::Work& first, const sql::Database::Work& rest, const std::set<std::string>& locks) {
  const ScopeGuard turn = await_turn(locks);
  for (bool again = false;; again = true) {
    auto connection = again ? nullptr : take_idle();
    bool may_repeat = connection != nullptr;
    if (!connection) connection = std::make_unique<PostgresConnection>(server_, plan_each_time_);
    try {
      first(*connection);
      may_repeat = false;
      if (rest) rest(*connection);
    } catch (...) {
      may_repeat = may_repeat && !connection->timed_out();
      if (!put_back(std::move(connection)) && may_repeat) continue;
      throw;
    }
    put_back(std::move(connection));
    return;
  }
}

}  // namespace sandmoat::postgres
