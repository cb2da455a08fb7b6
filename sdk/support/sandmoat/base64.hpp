#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandmoat {

/// With padding, and on one line.
std::string to_base64(std::string_view bytes);
/// Ignores line breaks. Empty unless the rest is exactly what `to_base64` writes.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace sandmoat
