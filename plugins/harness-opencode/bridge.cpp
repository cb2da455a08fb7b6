#include "bridge.hpp"

namespace sandmoat::opencode {
namespace {

constexpr std::string_view marker = "@sandmoat ";

// A report is one flat object. Nesting would let a short line cost much memory.
Json parse_report(std::string_view text, const AgentKind& kind) {
  const auto flat = [&](int depth, Json::parse_event_t event, Json& /*parsed*/) {
    if (depth > 0 && (event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start)) {
      throw kind.broken("sent a report that is nested");
    }
    return true;
  };
  Json report = Json::parse(text, flat, false);
  if (!report.is_object()) throw kind.broken("sent a report that is not a JSON object");
  return report;
}

}  // namespace

void Bridge::receive(const std::stop_token& stop, const std::function<bool(const Json&)>& take) {
  read_lines(stop, [&](std::string_view line) {
    if (line.starts_with(marker)) return take(parse_report(line.substr(marker.size()), kind()));
    note_output(line);
    return true;
  });
}

void Bridge::await_line(std::string_view text, const std::stop_token& stop) {
  read_lines(stop, [&](std::string_view line) {
    note_output(line);
    return line.find(text) == std::string_view::npos;
  });
  clear_output();
}

}  // namespace sandmoat::opencode
