#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "sql/sql.hpp"

namespace sandmoat::sql {

/// The step from format N-1 to format N, where N is its place in the list, from 1. A released one never changes.
struct Migration {
  std::vector<std::string> statements;
  /// The oldest format whose code still works on the result, and the release that brought that format. A step that
  /// only adds repeats the values of the step before, so that neighbouring releases can share the store.
  std::int64_t oldest_reader = 0;
  std::string oldest_release;
};

std::vector<Migration> schema(const Database& database);

/// Brings the store up to the last of `migrations`, all or nothing. A newer store is left as it is: in use if this
/// release may read it, and refused if not.
void migrate(Database& database, std::span<const Migration> migrations);

/// Throws if a later release has since put the store out of reach of code that knows `known` formats.
std::int64_t require_readable(Connection& connection, std::int64_t known);

}  // namespace sandmoat::sql
