#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace sandmoat {

using Json = nlohmann::ordered_json;

/// Text from a sandbox need not be UTF-8. What is not becomes U+FFFD.
std::string to_text(const Json& value, int indent = -1);

/// Seconds from milliseconds, or cores from millicores. A whole number is written without a fraction.
inline Json thousandths(std::int64_t count) {
  return count % 1000 == 0 ? Json(count / 1000) : Json(static_cast<double>(count) / 1000);
}

}  // namespace sandmoat
