#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "connection.hpp"

namespace sandmoat::postgres {

/// Up to 8 connections, made as they are needed.
class Pool {
 public:
  explicit Pool(Server& server, bool plan_each_time = false) : server_(server), plan_each_time_(plan_each_time) {}

  /// Runs `first` and then `rest` on one connection. If a kept connection turns out to be dead during `first`, that is
  /// run again on a new one, so it must be safe to repeat. A transaction that either leaves open is rolled back.
  ///
  /// Of the callers who name the same one among their `locks`, one has a connection at a time. So the writes that wait
  /// for one project's lock in the database cannot take up the pool.
  void use(const sql::Database::Work& first, const sql::Database::Work& rest = {},
           const std::set<std::string>& locks = {});

 private:
  static constexpr int size = 8;

  ScopeGuard await_turn(const std::set<std::string>& locks);
  std::unique_ptr<PostgresConnection> take_idle();
  bool put_back(std::unique_ptr<PostgresConnection> connection);

  Server& server_;
  bool plan_each_time_;
  std::mutex mutex_;
  std::condition_variable freed_;
  int in_use_ = 0;
  std::set<std::string> held_locks_;
  std::vector<std::unique_ptr<PostgresConnection>> idle_;
};

}  // namespace sandmoat::postgres
