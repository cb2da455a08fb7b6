#pragma once

#include <unordered_map>

#include "sql/sql.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace sandmoat::sqlite {

/// It keeps its statements, since preparing one takes longer than running it.
class SqliteConnection : public sql::Connection {
 public:
  explicit SqliteConnection(const std::string& path);

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }

 private:
  struct Close {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  Outcome run(const sql::Query& query) override;
  sqlite3_stmt* prepared(const std::string& text);
  [[nodiscard]] Error failure() const;

  std::unique_ptr<sqlite3, Close> handle_;
  std::unordered_map<std::string, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace sandmoat::sqlite
