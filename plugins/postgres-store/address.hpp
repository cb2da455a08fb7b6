#pragma once

#include <map>
#include <string>

#include <sandmoat/types.hpp>

namespace sandmoat::postgres {

/// A server, from a URL or a connection string as libpq reads them. No error shows any of that, since it may hold a
/// password.
struct Address {
  Address(const std::string& given, Duration longest_statement);

  std::map<std::string, std::string> options;
  Duration timeout;
};

}  // namespace sandmoat::postgres
