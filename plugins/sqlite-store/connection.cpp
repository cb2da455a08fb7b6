#include "connection.hpp"

#include <sqlite3.h>

namespace sandmoat::sqlite {
namespace {

constexpr std::size_t max_kept_statements = 128;

int bind_value(sqlite3_stmt* statement, int number, const sql::Value& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? ::sqlite3_bind_text64(statement, number, text->data(), text->size(), nullptr, SQLITE_UTF8)
                         : ::sqlite3_bind_int64(statement, number, std::get<std::int64_t>(value));
}

sql::Row row_of(sqlite3_stmt* statement) {
  sql::Row row;
  for (int column = 0; column < ::sqlite3_column_count(statement); ++column) {
    const auto* text = reinterpret_cast<const char*>(::sqlite3_column_text(statement, column));
    row.columns.emplace_back(text != nullptr ? text : "");
  }
  return row;
}

}  // namespace

void SqliteConnection::Close::operator()(sqlite3* handle) const { ::sqlite3_close(handle); }
void SqliteConnection::Close::operator()(sqlite3_stmt* statement) const { ::sqlite3_finalize(statement); }

SqliteConnection::SqliteConnection(const std::string& path) {
  sqlite3* opened = nullptr;
  constexpr int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  const int status = ::sqlite3_open_v2(path.c_str(), &opened, flags, nullptr);
  handle_.reset(opened);
  if (status != SQLITE_OK) throw failure();
}

Error SqliteConnection::failure() const {
  return {::sqlite3_errcode(handle()) == SQLITE_FULL ? code::no_space : code::unavailable, ::sqlite3_errmsg(handle())};
}

sqlite3_stmt* SqliteConnection::prepared(const std::string& text) {
  if (const auto kept = statements_.find(text); kept != statements_.end()) return kept->second.get();
  if (statements_.size() == max_kept_statements) statements_.clear();
  sqlite3_stmt* made = nullptr;
  if (::sqlite3_prepare_v2(handle(), text.c_str(), -1, &made, nullptr) != SQLITE_OK) throw failure();
  statements_[text].reset(made);
  return made;
}

sql::Connection::Outcome SqliteConnection::run(const sql::Query& query) {
  // Until it is reset, a statement holds its lock.
  const std::unique_ptr<sqlite3_stmt, decltype(&::sqlite3_reset)> statement(prepared(query.sql()), ::sqlite3_reset);
  for (int number = 0; const sql::Value& value : query.values()) {
    if (bind_value(statement.get(), ++number, value) != SQLITE_OK) throw failure();
  }
  Outcome outcome;
  for (int status = 0; (status = ::sqlite3_step(statement.get())) != SQLITE_DONE;) {
    if (status != SQLITE_ROW) throw failure();
    outcome.rows.push_back(row_of(statement.get()));
  }
  outcome.changed = static_cast<std::size_t>(::sqlite3_changes(handle()));
  return outcome;
}

}  // namespace sandmoat::sqlite
