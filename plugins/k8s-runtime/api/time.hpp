#pragma once

#include <optional>
#include <string>

#include <Poco/DateTimeFormat.h>
#include <Poco/DateTimeParser.h>

#include <sandmoat/types.hpp>

namespace sandmoat::k8s {

/// Reads RFC 3339, to the second.
inline std::optional<Time> parse_time(const std::string& text) {
  Poco::DateTime time;
  int offset = 0;
  if (text.empty() || !Poco::DateTimeParser::tryParse(Poco::DateTimeFormat::ISO8601_FRAC_FORMAT, text, time, offset))
    return std::nullopt;
  return Time(std::chrono::seconds(time.timestamp().epochTime() - offset));
}

}  // namespace sandmoat::k8s
