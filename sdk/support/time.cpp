#include <Poco/DateTimeFormatter.h>
#include <Poco/DateTimeParser.h>
#include <Poco/RegularExpression.h>

#include <sandmoat/time.hpp>

namespace sandmoat {

std::string format_time(Time time) {
  const Poco::Timestamp stamp(std::chrono::microseconds(time.time_since_epoch()).count());
  return Poco::DateTimeFormatter::format(stamp, "%Y-%m-%dT%H:%M:%S.%iZ");
}

std::optional<Time> parse_time(const std::string& text) {
  // Poco's parser skips over whatever it does not expect.
  static const Poco::RegularExpression shape(R"(^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$)");
  Poco::DateTime parsed;
  int offset = 0;
  if (!shape.match(text) || !Poco::DateTimeParser::tryParse("%Y-%m-%dT%H:%M:%s%z", text, parsed, offset)) {
    return std::nullopt;
  }
  return Time(Duration(parsed.timestamp().epochMicroseconds() / 1000) - std::chrono::seconds(offset));
}

}  // namespace sandmoat
