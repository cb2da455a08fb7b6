#include "connection.hpp"

#include <algorithm>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::postgres {
namespace {

using Result = std::unique_ptr<PGresult, decltype(&::PQclear)>;

constexpr Oid bigint_type = 20;
constexpr Oid text_type = 25;
constexpr std::string_view read_only_state = "25006";
// The server's own timeout comes first, as it says more and keeps the connection.
constexpr std::chrono::seconds grace{2};

Error explained(std::string cause, std::string_view state = "") {
  if (state == "22021") return {code::invalid, "text must be UTF-8"};
  std::ranges::replace_if(cause, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  cause.erase(std::min<std::size_t>(cause.find_last_not_of(' ') + 1, 500));
  return {state == "53100" ? code::no_space : code::unavailable, "cannot use the PostgreSQL store: " + cause};
}

std::vector<sql::Row> rows_of(const PGresult* result) {
  std::vector<sql::Row> rows(static_cast<std::size_t>(::PQntuples(result)));
  for (int number = 0; sql::Row & row : rows) {
    for (int column = 0; column < ::PQnfields(result); ++column) {
      row.columns.emplace_back(::PQgetvalue(result, number, column));
    }
    ++number;
  }
  return rows;
}

}  // namespace

PostgresConnection::PostgresConnection(const Address& address) : timeout_(address.timeout) {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : address.options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  keys.push_back(nullptr);
  values.push_back(nullptr);
  handle_.reset(::PQconnectdbParams(keys.data(), values.data(), 0));
  if (::PQstatus(handle()) != CONNECTION_OK || ::PQsetnonblocking(handle(), 1) != 0) {
    throw explained(::PQerrorMessage(handle()));
  }
  ::PQsetNoticeProcessor(handle(), [](void* /*context*/, const char* /*notice*/) {}, nullptr);
  // A host that is cut off in the middle of a write must not keep the others from writing. And whatever the server's
  // default, each statement must see what was written before the lock was taken.
  PostgresConnection::run(
      sql::Query("SELECT set_config('idle_in_transaction_session_timeout', '5000', false),"
                 " set_config('default_transaction_isolation', 'read committed', false),"
                 " set_config('statement_timeout', ?, false)",
                 {std::to_string(timeout_.count())}));
}

void PostgresConnection::send(const sql::Query& query) {
  std::vector<std::string> numbers;
  numbers.reserve(query.values().size());
  std::vector<const char*> values;
  std::vector<Oid> types;
  for (const sql::Value& value : query.values()) {
    const auto* text = std::get_if<std::string>(&value);
    types.push_back(text != nullptr ? text_type : bigint_type);
    if (text == nullptr) text = &numbers.emplace_back(std::to_string(std::get<std::int64_t>(value)));
    values.push_back(text->c_str());
  }
  const int count = static_cast<int>(values.size());
  if (::PQsendQueryParams(handle(), query.sql().c_str(), count, types.data(), values.data(), nullptr, nullptr, 0) ==
      0) {
    throw explained(::PQerrorMessage(handle()));
  }
}

void PostgresConnection::await_result(std::chrono::steady_clock::time_point end) {
  for (int unsent = 0; (unsent = ::PQflush(handle())) != 0 || ::PQisBusy(handle()) != 0;) {
    if (unsent < 0) throw explained(::PQerrorMessage(handle()));
    const auto left = std::chrono::duration_cast<Duration>(end - std::chrono::steady_clock::now()).count();
    const short events = unsent > 0 ? POLLIN | POLLOUT : POLLIN;
    silent_ = !wait_for(::PQsocket(handle()), events, static_cast<int>(std::max<std::int64_t>(left, 0)));
    if (silent_) throw explained("it did not answer in time");
    if (::PQconsumeInput(handle()) == 0) throw explained(::PQerrorMessage(handle()));
  }
}

sql::Connection::Outcome PostgresConnection::run(const sql::Query& query) {
  const auto end = std::chrono::steady_clock::now() + timeout_ + grace;
  const auto next = [&] {
    await_result(end);
    return Result(::PQgetResult(handle()), ::PQclear);
  };
  send(query);
  const Result result = next();
  while (next()) {
  }
  const ExecStatusType status = ::PQresultStatus(result.get());
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) {
    const char* cause = ::PQresultErrorField(result.get(), PG_DIAG_MESSAGE_PRIMARY);
    const char* state = ::PQresultErrorField(result.get(), PG_DIAG_SQLSTATE);
    if (state != nullptr && state == read_only_state) read_only_ = true;
    throw explained(cause != nullptr ? cause : ::PQerrorMessage(handle()), state != nullptr ? state : "");
  }
  return {rows_of(result.get()), std::strtoull(::PQcmdTuples(result.get()), nullptr, 10)};
}

bool PostgresConnection::tidy() {
  if (read_only_) return false;  // A new connection may reach a server that takes writes.
  try {
    const PGTransactionStatusType status = ::PQtransactionStatus(handle());
    if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR) execute("ROLLBACK");
  } catch (const Error&) {
    return false;
  }
  return ::PQtransactionStatus(handle()) == PQTRANS_IDLE;
}

}  // namespace sandmoat::postgres
