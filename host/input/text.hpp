#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/http_helpers.hpp>
#include <sandmoat/text.hpp>
#include <sandmoat/time.hpp>

#include "protocol/wire/printable.hpp"

namespace sandmoat::host {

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

}  // namespace sandmoat::host
