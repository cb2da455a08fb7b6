#pragma once

#include <condition_variable>
#include <mutex>

#include "connection.hpp"

namespace sandmoat::postgres {

/// Up to 8 connections, made as they are needed.
class Pool {
 public:
  explicit Pool(const Address& address) : address_(address) {}

  /// Runs `first` and then `rest` on one connection. If a kept connection turns out to be dead during `first`, that is
  /// run again on a new one, so it must be safe to repeat. A transaction that either leaves open is rolled back.
  void use(const sql::Database::Work& first, const sql::Database::Work& rest = {});

 private:
  static constexpr int size = 8;

  std::unique_ptr<PostgresConnection> take_idle();
  bool put_back(std::unique_ptr<PostgresConnection> connection);

  const Address& address_;
  std::mutex mutex_;
  std::condition_variable freed_;
  int in_use_ = 0;
  std::vector<std::unique_ptr<PostgresConnection>> idle_;
};

}  // namespace sandmoat::postgres
