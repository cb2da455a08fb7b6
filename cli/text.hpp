#pragma once

#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

/// The CLI writes names, sizes and durations as the host does, so it uses the same functions.
namespace sandmoat::cli {

using host::format_duration;
using host::format_size;
using host::is_dns_label;
using host::parse_duration;
using host::printable;
using host::quote;
using host::suggestion;
using host::unfinished_utf8;

}  // namespace sandmoat::cli
