#include "protocol/wire/printable.hpp"

#include <array>
#include <optional>

namespace sandmoat::wire {
namespace {

// The character that `text` starts with. Empty if that is not UTF-8.
std::optional<char32_t> first_character(std::string_view text) {
  constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead;
  const std::size_t length = utf8_length(text.front());
  if (length == 1 || length > text.size() || lead >= 0xf8) return std::nullopt;
  char32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xc0U) != 0x80U) return std::nullopt;
    point = (point << 6U) | (byte & 0x3fU);
  }
  if (point < smallest.at(length) || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) return std::nullopt;
  return point;
}

std::string hex_digits(char32_t value, unsigned count) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string text;
  while (count-- > 0) text += digits[(value >> (4 * count)) % 16];
  return text;
}

}  // namespace

std::size_t utf8_length(char lead) {
  const auto value = static_cast<unsigned char>(lead);
  if (value >= 0xf0) return 4;
  if (value >= 0xe0) return 3;
  return value >= 0xc0 ? 2 : 1;
}

bool is_utf8(std::string_view text) {
  while (!text.empty() && first_character(text)) text.remove_prefix(utf8_length(text.front()));
  return text.empty();
}

std::string printable(std::string_view text, bool multiline) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const std::optional<char32_t> point = first_character(text);
    const std::size_t length = point ? utf8_length(text.front()) : 1;
    const bool layout = multiline && (point == U'\n' || point == U'\t');
    if (!point || (*point < 0x20 && !layout)) {
      shown += point == U'\n' ? "\\n" : "\\x" + hex_digits(static_cast<unsigned char>(text.front()), 2);
    } else if ((*point >= 0x7f && *point < 0xa0) || (*point >= 0x2028 && *point <= 0x202e) ||
               (*point >= 0x2066 && *point <= 0x2069)) {
      shown += "\\u" + hex_digits(*point, 4);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return shown;
}

}  // namespace sandmoat::wire
