#include "connection.hpp"

#include <algorithm>

#include <Poco/Data/PostgreSQL/Connector.h>
#include <Poco/Data/PostgreSQL/SessionHandle.h>
#include <Poco/Data/Session.h>

#include "unconnected_session.hpp"

namespace sandmoat::postgres {
namespace {

using OwnedHandle = std::unique_ptr<PGconn, decltype(&::PQfinish)>;

constexpr std::size_t max_prepared_statements = 128;
// The server's own timeout comes first, as it says more and keeps the connection.
constexpr std::chrono::seconds grace{2};

// A code of SQLSTATE.
namespace state {
constexpr std::string_view not_utf8 = "22021";
constexpr std::string_view read_only = "25006";
constexpr std::string_view disk_full = "53100";
}  // namespace state

Error store_error(std::string cause, bool disk_full = false) {
  std::ranges::replace_if(cause, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  cause.erase(std::min<std::size_t>(cause.find_last_not_of(' ') + 1, 500));
  return {disk_full ? code::no_space : code::unavailable, "cannot use the PostgreSQL store: " + cause};
}

// Poco gives the SQLSTATE only within its message, behind the server's own text.
std::string state_in(const std::string& message) {
  constexpr std::string_view label = " State: ";
  const std::size_t found = message.find(label, message.find("\n Severity: "));
  return found == std::string::npos ? "" : message.substr(found + label.size(), 5);
}

Poco::Data::PostgreSQL::SessionHandle& handle_of(Poco::Data::Session& session) {
  return *Poco::AnyCast<Poco::Data::PostgreSQL::SessionHandle*>(session.getProperty("handle"));
}

// Poco 1.11 leaks libpq's handle whenever it fails to connect. So during an outage, libpq is asked directly until it
// gets through.
Poco::Data::Session connect(Server& server) {
  const ConnectionString target = Address(server.url.value()).for_poco();
  if (server.unreachable) {
    const OwnedHandle probe(::PQconnectdb(target.text.c_str()), ::PQfinish);
    if (::PQstatus(probe.get()) != CONNECTION_OK) throw store_error(::PQerrorMessage(probe.get()));
    server.unreachable = false;
  }
  try {
    if (!target.has_spaces) return {Poco::Data::PostgreSQL::Connector().createSession(target.text)};
    Poco::Data::Session session = unconnected_session();
    handle_of(session).connect(target.text);
    return session;
  } catch (const Poco::Exception& failure) {
    server.unreachable = true;
    throw store_error(failure.message());
  }
}

}  // namespace

PostgresConnection::PostgresConnection(Server& server, bool plan_each_time)
    : PocoConnection(connect(server), max_prepared_statements),
      timeout_(server.timeout),
      watch_(server.watchdog, ::PQsocket(handle())) {
  ::PQsetNoticeProcessor(handle(), [](void* /*context*/, const char* /*notice*/) {}, nullptr);
  // A host that is cut off in the middle of a write must not keep the others from writing. And whatever the server's
  // default, each statement must see what was written before the locks were taken.
  const sql::Query configure(
      "SELECT set_config('idle_in_transaction_session_timeout', '5000', false),"
      " set_config('default_transaction_isolation', 'read committed', false),"
      " set_config('statement_timeout', ?, false), set_config('application_name', ?, false),"
      " set_config('plan_cache_mode', ?, false)",
      {std::to_string(timeout_.count()), Address(server.url.value()).application_name(),
       plan_each_time ? "force_custom_plan" : "auto"});
  try {
    PostgresConnection::run(configure);
  } catch (...) {
    disconnect();
    throw;
  }
}

PostgresConnection::~PostgresConnection() { disconnect(); }

// Poco 1.11 frees libpq's handle only if the connection is still good. What it leaves is freed once it has gone.
void PostgresConnection::disconnect() {
  watch_.arm(grace);
  session().close();
  const OwnedHandle left(handle(), ::PQfinish);
  close();
}

PGconn* PostgresConnection::handle() { return handle_of(session()); }

void PostgresConnection::remove_timeout() {
  execute("SET statement_timeout = 0");
  timeout_ = Duration::zero();
}

sql::Connection::Outcome PostgresConnection::run(const sql::Query& query) {
  if (timeout_ > Duration::zero()) watch_.arm(timeout_ + grace);
  const ScopeGuard disarm([this] { watch_.disarm(); });
  return PocoConnection::run(query);
}

// Poco's own message is not shown, since it may hold the whole connection string.
Error PostgresConnection::explain(const Poco::Exception& failure) {
  if (watch_.fired()) return store_error("it did not answer in time");
  const std::string sql_state = state_in(failure.message());
  if (sql_state == state::not_utf8) return {code::invalid, "text must be UTF-8"};
  if (sql_state == state::read_only) read_only_ = true;
  // The lines after the first may quote the values of a row.
  const std::string cause = ::PQerrorMessage(handle());
  return store_error(cause.empty() ? failure.name() : cause.substr(0, cause.find('\n')), sql_state == state::disk_full);
}

bool PostgresConnection::reset() {
  if (read_only_ || watch_.fired()) return false;  // A new connection may reach a server that takes writes.
  try {
    const PGTransactionStatusType status = ::PQtransactionStatus(handle());
    if (status == PQTRANS_INTRANS || status == PQTRANS_INERROR) execute("ROLLBACK");
  } catch (const Error&) {
    return false;
  }
  return ::PQtransactionStatus(handle()) == PQTRANS_IDLE;
}

}  // namespace sandmoat::postgres
