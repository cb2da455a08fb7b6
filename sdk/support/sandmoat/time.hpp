#pragma once

#include <optional>
#include <string>

#include <sandmoat/types.hpp>

namespace sandmoat {

/// The machine's clock. A plugin uses `Host::now`, which a test can set.
inline Time system_now() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

/// RFC 3339, in UTC, with milliseconds. These two need Poco's Foundation library.
std::string format_time(Time time);
/// Empty unless the text is an RFC 3339 time.
std::optional<Time> parse_time(const std::string& text);

}  // namespace sandmoat
