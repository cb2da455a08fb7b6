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

#include "core/spelling.hpp"
#include "protocol/wire/printable.hpp"

namespace sandmoat::host {

/// `text` in quotes for a message, cut short if it is long.
std::string quote(std::string_view text);

using core::nearest;
using core::suggestion;
using wire::printable;

/// How many bytes at the end of `text` start a UTF-8 character that is not complete yet.
std::size_t unfinished_utf8(std::string_view text);

bool is_dns_label(std::string_view text);

}  // namespace sandmoat::host
