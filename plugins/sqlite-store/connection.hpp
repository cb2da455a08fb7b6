#pragma once

#include "sql/poco_connection.hpp"

struct sqlite3;

namespace sandmoat::sqlite {

/// A failure is `unavailable` or `no_space`, with SQLite's own words for the cause.
class SqliteConnection : public sql::PocoConnection {
 public:
  explicit SqliteConnection(const std::string& path);

  [[nodiscard]] sqlite3* handle() const { return handle_; }

 private:
  Poco::Data::Statement new_statement() override;
  Error explain(const Poco::Exception& failure) override;

  sqlite3* handle_;
};

}  // namespace sandmoat::sqlite
