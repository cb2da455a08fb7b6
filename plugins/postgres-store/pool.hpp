#pragma once

#include <mutex>
#include <semaphore>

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
  static constexpr std::ptrdiff_t size = 8;

  std::unique_ptr<PostgresConnection> take_idle();
  bool put_back(std::unique_ptr<PostgresConnection> connection);

  const Address& address_;
  std::counting_semaphore<size> places_{size};
  std::mutex mutex_;
  std::vector<std::unique_ptr<PostgresConnection>> idle_;
};

}  // namespace sandmoat::postgres
