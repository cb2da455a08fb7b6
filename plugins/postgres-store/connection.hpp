#pragma once

#include <libpq-fe.h>

#include "address.hpp"
#include "sql/sql.hpp"

namespace sandmoat::postgres {

/// It never waits for much longer than the address's timeout, even for a server that is frozen. A failure is
/// `unavailable` or `no_space`, with libpq's own words for the cause, or `invalid` for text that is not UTF-8.
class PostgresConnection : public sql::Connection {
 public:
  explicit PostgresConnection(const Address& address);

  [[nodiscard]] PGconn* handle() const { return handle_.get(); }
  /// Rolls back what is open. Returns false if the connection is of no more use.
  bool tidy();
  /// Whether the server left a statement unanswered.
  [[nodiscard]] bool went_silent() const { return silent_; }

 private:
  Outcome run(const sql::Query& query) override;
  void send(const sql::Query& query);
  void await_result(std::chrono::steady_clock::time_point end);

  std::unique_ptr<PGconn, decltype(&::PQfinish)> handle_{nullptr, ::PQfinish};
  Duration timeout_;
  bool silent_ = false;
  bool read_only_ = false;
};

}  // namespace sandmoat::postgres
