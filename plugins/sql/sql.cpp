#include "sql/sql.hpp"

#include <utility>

namespace sandmoat::sql {

Query& Query::add(const std::string& sql, std::vector<Value> values) {
  sql_ += sql;
  for (Value& value : values) {
    // Both databases would cut the text there without a word.
    if (const auto* text = std::get_if<std::string>(&value); text != nullptr && text->find('\0') != std::string::npos) {
      throw Error(code::invalid, "text with a NUL character cannot be stored");
    }
    values_.push_back(std::move(value));
  }
  return *this;
}

Query& Query::add(const Query& part) { return add(part.sql_, part.values_); }

// PostgreSQL takes only $n. SQLite numbers those by first appearance, which is the same while they count up.
std::string Query::sql() const {
  std::string numbered;
  std::size_t done = 0;
  for (std::size_t number = 1; number <= values_.size(); ++number) {
    const std::size_t mark = sql_.find('?', done);
    numbered.append(sql_, done, mark - done).append("$" + std::to_string(number));
    done = mark + 1;
  }
  return numbered.append(sql_, done);
}

Query& Query::add_in(const std::string& column, const std::vector<std::string>& options) {
  if (options.empty()) return *this;
  std::string before = " AND " + column + " IN (";
  for (const auto& option : options) add(std::exchange(before, ", ") + "?", {option});
  return add(")");
}

Query& Query::add_not_in(const std::string& column, const std::vector<std::string>& options) {
  return add_in(column + " NOT", options);
}

Query& Query::add_equal(const std::string& column, const std::string& value) {
  return value.empty() ? *this : add(" AND " + column + " = ?", {value});
}

WriteOptions WriteOptions::in_project(const std::string& project, std::span<const Event> events) const {
  WriteOptions options = *this;
  options.locks.insert("project " + project);
  for (const Event& event : events) options.locks.insert("project " + event.project);
  options.has_events = !events.empty();
  return options;
}

// This holds for a database whose writes never overlap.
std::int64_t Database::settled_seq(const EventQuery& /*query*/) {
  return number(Query("SELECT COALESCE(MAX(seq), 0) FROM events"));
}

Duration timeout_in(const Settings& settings, const std::string& plugin) {
  const Duration timeout(settings.get<std::int64_t>("timeout").value_or(30'000));
  if (timeout < std::chrono::seconds(1) || timeout > std::chrono::hours(1)) {
    throw Error(code::invalid, "`plugin." + plugin + ".timeout` must be from 1s to 1h");
  }
  return timeout;
}

}  // namespace sandmoat::sql
