#include "pool.hpp"

#include <Poco/Data/PostgreSQL/Connector.h>
#include <Poco/Data/PostgreSQL/SessionHandle.h>
#include <Poco/Data/Session.h>

namespace sandmoat::postgres {
namespace {

constexpr std::chrono::seconds longest_wait{10};

Error explained(const Poco::Exception& error) {
  std::string cause = error.message();
  std::ranges::replace_if(cause, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  // Poco gives the SQLSTATE only within its message.
  if (cause.find("State: 22021") != std::string::npos) return {code::invalid, "text must be UTF-8"};
  const bool full = cause.find("State: 53100") != std::string::npos;
  return {full ? code::no_space : code::unavailable, "cannot use the PostgreSQL store: " + cause.substr(0, 500)};
}

}  // namespace

pg_conn* handle_of(sql::Connection& connection) {
  return *Poco::AnyCast<Poco::Data::PostgreSQL::SessionHandle*>(connection.session().getProperty("handle"));
}

sql::Connection connect(const Address& address) try {
  static std::once_flag registered;
  std::call_once(registered, Poco::Data::PostgreSQL::Connector::registerConnector);
  sql::Connection connection(Poco::Data::PostgreSQL::Connector::KEY, address.text());
  ::PQsetNoticeProcessor(handle_of(connection), [](void* /*context*/, const char* /*notice*/) {}, nullptr);
  // A host that is cut off in the middle of a write must not keep the others from writing.
  connection.execute("SET idle_in_transaction_session_timeout = 5000");
  connection.execute("SET statement_timeout = 30000");
  // Whatever the server's default, each statement must see what was written before the lock was taken.
  connection.execute("SET default_transaction_isolation = 'read committed'");
  return connection;
} catch (const Poco::Exception& error) {
  throw explained(error);
}

std::optional<sql::Connection> Pool::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::nullopt;
  std::optional<sql::Connection> connection(std::move(idle_.back()));
  idle_.pop_back();
  return connection;
}

// False if the connection is dead. Then the others probably are too.
bool Pool::put_back(sql::Connection connection) {
  PGconn* handle = handle_of(connection);
  if (::PQtransactionStatus(handle) != PQTRANS_IDLE) {
    // Poco could not free a statement that failed within the transaction.
    ::PQclear(::PQexec(handle, "ROLLBACK; DEALLOCATE ALL"));
  }
  const bool alive = ::PQtransactionStatus(handle) == PQTRANS_IDLE;
  const std::scoped_lock lock(mutex_);
  alive ? idle_.push_back(std::move(connection)) : idle_.clear();
  return alive;
}

void Pool::use(const sql::Database::Work& first, const sql::Database::Work& rest) {
  if (!places_.try_acquire_for(longest_wait)) {
    throw Error(code::unavailable, "the PostgreSQL store is too slow to take more work");
  }
  const std::shared_ptr<void> place(nullptr, [this](void* /*nothing*/) { places_.release(); });
  for (auto kept = take_idle();; kept.reset()) {
    bool may_repeat = kept.has_value();
    sql::Connection connection = kept ? std::move(*kept) : connect(address_);
    try {
      first(connection);
      may_repeat = false;
      if (rest) rest(connection);
    } catch (const Poco::Exception& error) {
      if (!put_back(std::move(connection)) && may_repeat) continue;
      throw explained(error);
    } catch (...) {
      put_back(std::move(connection));
      throw;
    }
    put_back(std::move(connection));
    return;
  }
}

}  // namespace sandmoat::postgres
