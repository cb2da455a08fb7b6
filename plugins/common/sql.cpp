#include "common/sql.hpp"

#include <Poco/Data/Session.h>

namespace sandmoat::sql {
namespace {

void bind(Poco::Data::Statement& statement, const Query& query) {
  statement << query.sql();
  for (const Value& value : query.values()) {
    std::visit([&](const auto& held) { statement.addBind(Poco::Data::Keywords::useRef(held)); }, value);
  }
}

}  // namespace

Query& Query::add(const std::string& sql, std::vector<Value> values) {
  // PostgreSQL takes only $n. SQLite numbers those by first appearance, which is the same while they count up.
  std::size_t number = values_.size();
  for (const char character : sql) {
    sql_ += character == '?' ? "$" + std::to_string(++number) : std::string(1, character);
  }
  for (Value& value : values) {
    // Both databases would cut the text there without a word.
    if (const auto* text = std::get_if<std::string>(&value); text != nullptr && text->find('\0') != std::string::npos) {
      throw Error(code::invalid, "text with a NUL character cannot be stored");
    }
    values_.push_back(std::move(value));
  }
  return *this;
}

Query& Query::add_in(const std::string& column, const std::vector<std::string>& options) {
  if (options.empty()) return *this;
  std::string before = " AND " + column + " IN (";
  for (const auto& option : options) add(std::exchange(before, ", ") + "?", {option});
  return add(")");
}

Query& Query::add_equal(const std::string& column, const std::string& value) {
  return value.empty() ? *this : add(" AND " + column + " = ?", {value});
}

Connection::Connection(const std::string& connector, const std::string& address)
    : session_(std::make_unique<Poco::Data::Session>(connector, address)) {
  session_->setFeature("forceEmptyString", true);
}
Connection::Connection(Connection&&) noexcept = default;
Connection& Connection::operator=(Connection&&) noexcept = default;
Connection::~Connection() = default;

std::size_t Connection::execute(const Query& query) {
  Poco::Data::Statement statement(*session_);
  bind(statement, query);
  return statement.execute();
}

std::vector<Row> Connection::select(const Query& query, std::size_t columns) {
  Poco::Data::Statement statement(*session_);
  bind(statement, query);
  std::vector<std::vector<std::string>> by_column(columns);
  for (auto& column : by_column) statement.addExtract(Poco::Data::Keywords::into(column));
  statement.execute();
  std::vector<Row> rows(by_column.front().size());
  for (auto& column : by_column) {
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].columns.push_back(std::move(column.at(i)));
  }
  return rows;
}

}  // namespace sandmoat::sql
