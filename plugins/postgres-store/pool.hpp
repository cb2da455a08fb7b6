#pragma once

#include <mutex>
#include <semaphore>

#include "address.hpp"
#include "common/sql.hpp"

struct pg_conn;

namespace sandmoat::postgres {

/// Throws `unavailable`, with libpq's own words for the cause.
sql::Connection connect(const Address& address);

pg_conn* handle_of(sql::Connection& connection);

/// Up to 8 connections, made as they are needed.
class Pool {
 public:
  explicit Pool(const Address& address) : address_(address) {}

  /// Runs `first` and then `rest` on one connection. If a kept connection turns out to be dead during `first`, that is
  /// run again on a new one, so it must be safe to repeat. A transaction that either leaves open is rolled back.
  void use(const sql::Database::Work& first, const sql::Database::Work& rest = {});

 private:
  static constexpr std::ptrdiff_t size = 8;

  std::optional<sql::Connection> take_idle();
  bool put_back(sql::Connection connection);

  const Address& address_;
  std::counting_semaphore<size> places_{size};
  std::mutex mutex_;
  std::vector<sql::Connection> idle_;
};

}  // namespace sandmoat::postgres
