#pragma once

#include <libpq-fe.h>

#include "address.hpp"
#include "poco_result.hpp"
#include "sql/poco_connection.hpp"
#include "watchdog.hpp"

namespace sandmoat::postgres {

/// What all connections to one server share.
struct Server {
  RotatingSecret url;  ///< Each new connection reads it, so a new password needs no restart.
  Duration timeout;
  Watchdog watchdog;
  std::atomic<bool> unreachable = false;  ///< The last attempt to connect failed.
};

/// It never waits for much longer than the server's timeout, even if that is frozen. A failure is `unavailable` or
/// `no_space`, with libpq's own words for the cause, or `invalid` for text that is not UTF-8.
class PostgresConnection : public sql::PocoConnection {
 public:
  /// `plan_each_time` is for queries whose best index depends on their values.
  explicit PostgresConnection(Server& server, bool plan_each_time = false);
  ~PostgresConnection() override;

  [[nodiscard]] PGconn* handle();
  /// From now on, a statement may take any time.
  void remove_timeout();
  /// Rolls back what is open. Returns false if the connection is of no more use.
  bool reset();
  /// Whether the server left a statement unanswered.
  [[nodiscard]] bool timed_out() const { return watch_.fired(); }

 private:
  Outcome run(const sql::Query& query) override;
  Error explain(const Poco::Exception& failure) override;
  void free_result(Poco::Data::StatementImpl& statement) override { postgres::free_result(statement); }
  void disconnect();

  Duration timeout_;  // Zero for none.
  Watchdog::Watch watch_;
  bool read_only_ = false;
};

}  // namespace sandmoat::postgres
