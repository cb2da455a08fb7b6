#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sandmoat {

/// Changes ASCII letters only.
std::string lower(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Two lower-case digits for each byte.
std::string to_hex(std::string_view bytes);

}  // namespace sandmoat
