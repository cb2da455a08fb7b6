#include "database.hpp"

namespace sandmoat::drive {

std::string Row::text(int column) const {
  const auto* bytes = static_cast<const char*>(::sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? ""
                          : std::string(bytes, static_cast<std::size_t>(::sqlite3_column_bytes(statement_, column)));
}

Database::Database(const std::string& file, const char* schema) : file_(file) {
  sqlite3* opened = nullptr;
  const int result = ::sqlite3_open(file.c_str(), &opened);
  connection_.reset(opened);
  require(result);
  require(::sqlite3_busy_timeout(opened, 30'000));  // For another process that is closing it.
  require(::sqlite3_exec(opened, schema, nullptr, nullptr, nullptr));
}

void Database::run(const char* sql, const Values& values, const std::function<void(const Row&)>& take) {
  if (!statements_.contains(sql)) {
    sqlite3_stmt* compiled = nullptr;
    require(::sqlite3_prepare_v2(connection_.get(), sql, -1, &compiled, nullptr));
    statements_.try_emplace(sql, compiled, ::sqlite3_finalize);
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> use(statements_.at(sql).get(), ::sqlite3_reset);
  for (int place = 1; const auto& value : values) {
    const auto* text = std::get_if<std::string_view>(&value);
    require(text == nullptr ? ::sqlite3_bind_int64(use.get(), place, std::get<std::int64_t>(value))
                            : ::sqlite3_bind_text64(use.get(), place, text->empty() ? "" : text->data(), text->size(),
                                                    SQLITE_STATIC, SQLITE_UTF8));
    ++place;
  }
  int result = 0;
  while ((result = ::sqlite3_step(use.get())) == SQLITE_ROW) {
    if (take) take(Row(use.get()));
  }
  require(result == SQLITE_DONE ? SQLITE_OK : result);
}

void Database::add_search_function(const char* name, fts5_extension_function function) {
  sqlite3_stmt* compiled = nullptr;
  require(::sqlite3_prepare_v2(connection_.get(), "SELECT fts5(?)", -1, &compiled, nullptr));
  fts5_api* api = nullptr;
  ::sqlite3_bind_pointer(compiled, 1, static_cast<void*>(&api), "fts5_api_ptr", nullptr);
  ::sqlite3_step(compiled);
  require(::sqlite3_finalize(compiled));
  require(api != nullptr ? api->xCreateFunction(api, name, nullptr, function, nullptr) : SQLITE_ERROR);
}

void Database::require(int result) const {
  if (result == SQLITE_OK) return;
  if (result == SQLITE_FULL) throw DatabaseFull();
  throw Error(code::unavailable, "the drive's index " + file_ + ": " + ::sqlite3_errmsg(connection_.get()) +
                                     ". It is only a cache, and may be deleted while no host runs");
}

}  // namespace sandmoat::drive
