#include "poco_result.hpp"

#include <utility>

#include <Poco/Data/PostgreSQL/PostgreSQLStatementImpl.h>

namespace sandmoat::postgres {
namespace {

using Poco::Data::PostgreSQL::PostgreSQLStatementImpl;
using Poco::Data::PostgreSQL::StatementExecutor;

PGresult*& result_of(PostgreSQLStatementImpl& statement);

// The pointer is private. C++ lets an explicit instantiation name a private member, so the one below defines
// `result_of`. If a later Poco renames these members, this fails to compile.
template <auto Executor, auto Result>
struct ResultAccess {
  friend PGresult*& result_of(PostgreSQLStatementImpl& statement) { return statement.*Executor.*Result; }
};
template struct ResultAccess<&PostgreSQLStatementImpl::_statementExecutor, &StatementExecutor::_pResultHandle>;

}  // namespace

void free_result(Poco::Data::StatementImpl& statement) {
  ::PQclear(std::exchange(result_of(static_cast<PostgreSQLStatementImpl&>(statement)), nullptr));
}

}  // namespace sandmoat::postgres
