#pragma once

#include <string>

#include <sandmoat/fd.hpp>

namespace sandmoat::postgres {

/// A URL or a connection string as libpq reads them, rewritten for Poco, which takes no URL and splits at every space.
/// No error shows any of it, since it may hold a password.
class Address {
 public:
  explicit Address(const std::string& given);
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void add(const std::string& key, const std::string& value);

  std::string text_;
  Fd password_file_;
};

}  // namespace sandmoat::postgres
