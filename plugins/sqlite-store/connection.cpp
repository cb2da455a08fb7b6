#include "connection.hpp"

#include <Poco/Data/SQLite/Connector.h>
#include <Poco/Data/SQLite/Utility.h>
#include <Poco/Data/Session.h>
#include <sqlite3.h>

#include "reusable_statement.hpp"

namespace sandmoat::sqlite {
namespace {

constexpr std::size_t max_prepared = 128;

Poco::Data::Session open_session(const std::string& path) {
  try {
    // With a timeout, Poco would keep trying to open a file that cannot be opened.
    return {Poco::Data::SQLite::Connector().createSession(path, 0)};
  } catch (const Poco::Exception& failure) {
    throw Error(code::unavailable, failure.message());
  }
}

}  // namespace

SqliteConnection::SqliteConnection(const std::string& path)
    : PocoConnection(open_session(path), max_prepared), handle_(Poco::Data::SQLite::Utility::dbHandle(session())) {}

Poco::Data::Statement SqliteConnection::new_statement() {
  return Poco::Data::Statement(
      Poco::Data::StatementImpl::Ptr(Poco::makeShared<ReusableStatement>(*session().impl(), handle_)));
}

Error SqliteConnection::explain(const Poco::Exception& failure) {
  const int status = ::sqlite3_errcode(handle_);
  return {status == SQLITE_FULL ? code::no_space : code::unavailable,
          status == SQLITE_OK ? failure.displayText() : ::sqlite3_errmsg(handle_)};
}

}  // namespace sandmoat::sqlite
