#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <sqlite3.h>

#include <sandmoat/error.hpp>

namespace sandmoat::drive {

/// SQLite has no room to write, and may have undone its transaction.
class DatabaseFull : public Error {
 public:
  DatabaseFull() : Error(code::no_space, "the disk that holds the drive's index is full") {}
};

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
  [[nodiscard]] std::int64_t number(int column) const { return ::sqlite3_column_int64(statement_, column); }
  [[nodiscard]] std::string text(int column) const;

 private:
  sqlite3_stmt* statement_;
};

/// A SQLite file, for one thread at a time. Each statement is compiled once.
class Database {
 public:
  using Values = std::vector<std::variant<std::int64_t, std::string_view>>;

  Database(const std::string& file, const char* schema);

  /// `sql` must be a literal, which `take` does not run again.
  void run(const char* sql, const Values& values = {}, const std::function<void(const Row&)>& take = {});

  void add_search_function(const char* name, fts5_extension_function function);

 private:
  void require(int result) const;

  std::string file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, ::sqlite3_close};
  std::map<const char*, std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>> statements_;
};

}  // namespace sandmoat::drive
