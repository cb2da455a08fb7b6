#include "host/rest/call.hpp"

#include <sandmoat/time.hpp>

namespace sandmoat::host {

std::string Call::header(const std::string& name) const { return value_of(request.headers, name); }

Field Call::body(const std::vector<std::string_view>& keys) const {
  Field field = parse_json(body_text);
  field.only(keys);
  return field;
}

Field Call::query_fields() const {
  Json fields = Json::object();
  for (const auto& [name, value] : query) fields[name] = text(name).value_or(value);
  return {fields, {}};
}

std::optional<std::string> Call::text(const std::string& name) const {
  const auto values = texts(name);
  if (values.size() > 1) throw Error(code::invalid, "`" + name + "` may be given only once");
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::vector<std::string> Call::texts(const std::string& name) const {
  std::vector<std::string> values;
  for (auto [at, end] = query.equal_range(name); at != end; ++at) values.push_back(at->second);
  return values;
}

std::int64_t Call::number(const std::string& name, std::int64_t fallback, std::int64_t least, std::int64_t most) const {
  const auto given = text(name);
  const auto value = given ? whole_number(*given) : fallback;
  if (value && *value >= least && *value <= most) return *value;
  throw Error(code::invalid, "`" + name + "` must be a whole number from " + std::to_string(least) +
                                 (most == INT64_MAX ? " up" : " to " + std::to_string(most)));
}

bool Call::flag(const std::string& name, bool fallback) const {
  const std::string given = lower(text(name).value_or(fallback ? "true" : "false"));
  if (given != "true" && given != "false") throw Error(code::invalid, "`" + name + "` must be true or false");
  return given == "true";
}

std::optional<Time> Call::time(const std::string& name) const {
  const auto given = text(name);
  const auto parsed = given ? parse_time(*given) : std::nullopt;
  if (given && !parsed) {
    throw Error(code::invalid, "`" + name + "` must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
  }
  return parsed;
}

PageRequest Call::page(std::int64_t usual_limit) const {
  return {number("cursor", 0), number("limit", usual_limit, 1, 1000)};
}

const RunHandle& Call::run() const {
  if (!run_handle) throw Error(code::internal, "this route has no `{run}`");
  return *run_handle;
}

std::string Call::project_in(const Field& given) const {
  const auto named = given["project"].name();
  return facts.project = named ? *named : caller.usual_project();
}

std::string Call::project_filter() const {
  const auto named = text("project");
  if (named) caller.require_to_see(*named);  // One that is given but empty asks for every project.
  return named.value_or("");
}

Response Call::download(std::unique_ptr<Reader> bytes, const char* content_type) const {
  return stream_response(read_on_lane(std::move(bytes), parts, share), content_type);
}

}  // namespace sandmoat::host
