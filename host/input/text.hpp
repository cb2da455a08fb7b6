#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/http.hpp>

#include "guest/wire/printable.hpp"

namespace sandmoat::host {

std::string_view trim(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// `text` in quotes for a message, cut short if it is long.
std::string quote(std::string_view text);

using wire::printable;

/// How many bytes at the end of `text` start a UTF-8 character that is not complete yet.
std::size_t unfinished_utf8(std::string_view text);

bool is_dns_label(std::string_view text);

/// The option with the fewest edits from `word`. One that starts with it counts as two away at most.
std::string nearest(std::string_view word, std::span<const std::string_view> options);

/// "; the nearest is `option`" if one is close enough to be what was meant, and otherwise `fallback`.
std::string suggestion(std::string_view word, std::span<const std::string_view> options, const std::string& fallback);

/// RFC 3339, in UTC, with milliseconds.
std::string format_time(Time time);
std::optional<Time> parse_time(const std::string& text);

}  // namespace sandmoat::host
