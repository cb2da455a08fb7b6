#pragma once

namespace Poco::Data {
class StatementImpl;
}

namespace sandmoat::postgres {

/// Frees the result that a PostgreSQL statement holds after it has run. Call it before the statement is used again.
///
/// Poco frees that result only when the statement runs again, and then keeps the pointer. If that run fails, it frees
/// the result a second time, which corrupts the heap. Without this, no statement could be kept for use again.
void free_result(Poco::Data::StatementImpl& statement);

}  // namespace sandmoat::postgres
