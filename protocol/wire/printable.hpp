#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sandmoat::wire {

/// `text` with control characters, bidirectional overrides and bytes that are not UTF-8 written as escapes, so that
/// it cannot drive a terminal or forge a line. With `multiline`, line feeds and tabs stay.
///
/// The characters that JSON lets a string hold unescaped become `\uXXXX`. So with `multiline`, JSON keeps its meaning.
std::string printable(std::string_view text, bool multiline = false);

bool is_utf8(std::string_view text);

/// The length of the UTF-8 character that starts with `lead`.
std::size_t utf8_length(char lead);

}  // namespace sandmoat::wire
