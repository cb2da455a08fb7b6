#include "pool.hpp"

#include <sandmoat/scope_guard.hpp>

namespace sandmoat::postgres {

std::unique_ptr<PostgresConnection> Pool::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  auto connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

// False if the connection is dead. Then the others probably are too.
bool Pool::put_back(std::unique_ptr<PostgresConnection> connection) {
  const bool alive = connection->tidy();
  const std::scoped_lock lock(mutex_);
  alive ? idle_.push_back(std::move(connection)) : idle_.clear();
  return alive;
}

void Pool::use(const sql::Database::Work& first, const sql::Database::Work& rest) {
  if (std::unique_lock lock(mutex_); freed_.wait_for(lock, address_.timeout, [this] { return in_use_ < size; })) {
    ++in_use_;
  } else {
    throw Error(code::unavailable, "the PostgreSQL store is too slow to take more work");
  }
  const ScopeGuard place([this] {
    const std::scoped_lock lock(mutex_);
    --in_use_;
    freed_.notify_one();
  });
  for (bool again = false;; again = true) {
    auto connection = again ? nullptr : take_idle();
    bool may_repeat = connection != nullptr;
    if (!connection) connection = std::make_unique<PostgresConnection>(address_);
    try {
      first(*connection);
      may_repeat = false;
      if (rest) rest(*connection);
    } catch (...) {
      may_repeat = may_repeat && !connection->went_silent();
      if (!put_back(std::move(connection)) && may_repeat) continue;
      throw;
    }
    put_back(std::move(connection));
    return;
  }
}

}  // namespace sandmoat::postgres
