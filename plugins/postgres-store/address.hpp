#pragma once

#include <map>
#include <string>
#include <vector>

#include <sandmoat/fd.hpp>

namespace sandmoat::postgres {

/// A connection string in the form that Poco takes. It is valid while it lives, as it may name its open `files`.
struct ConnectionString {
  std::string text;
  std::vector<Fd> files;
  bool has_spaces = false;  ///< Within a value, such as a user's name. Only a `SessionHandle` takes such a string.
};

/// Where a server is, from a URL or a connection string as libpq reads them. No error shows any of that, since it may
/// hold a password.
class Address {
 public:
  explicit Address(const std::string& given);

  [[nodiscard]] ConnectionString for_poco() const;
  /// It is set once a connection is made, since it may have spaces.
  [[nodiscard]] const std::string& application_name() const { return application_name_; }

 private:
  std::map<std::string, std::string> options_;
  std::string application_name_;
};

}  // namespace sandmoat::postgres
