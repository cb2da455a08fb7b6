#pragma once

#include <cstdlib>
#include <string>

namespace sandmoat::host {

/// The value of an environment variable, or empty.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace sandmoat::host
