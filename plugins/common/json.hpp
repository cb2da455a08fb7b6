#pragma once

#include <nlohmann/json.hpp>

#include <sandmoat/http.hpp>

/// JSON as the services read and write it.
namespace sandmoat::json {

using Json = nlohmann::json;

/// Throws `code`, about `what`, for all that is not JSON of at most 64 levels and 200,000 values.
inline Json parse(std::string_view text, const char* code, const std::string& what) {
  // The parser could count these itself, but with a callback it takes time with the square of a list's length.
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); i += quoted && text[i] == '\\' ? 2 : 1) {
    quoted = quoted != (text[i] == '"');
    if (quoted) continue;
    depth += text[i] == '[' || text[i] == '{' ? 1 : text[i] == ']' || text[i] == '}' ? -1 : 0;
    values += text[i] == ',' || text[i] == '[' || text[i] == '{' ? 1 : 0;
    if (depth > 64 || values > 200'000) throw Error(code, what + " has more than 64 levels or 200000 values");
  }
  Json parsed = Json::parse(text, nullptr, false);
  if (parsed.is_discarded()) throw Error(code, what + " is not JSON");
  return parsed;
}

inline std::string write(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

inline HttpResponse response(const Json& body, int status = 200) {
  return text_response(write(body) + "\n", "application/json", status);
}

/// Null unless `object` is one, and has that member.
inline const Json& member(const Json& object, const char* name) {
  static const Json none;
  return object.is_object() && object.contains(name) ? object.at(name) : none;
}

/// Empty unless that member is text.
inline std::string text_in(const Json& object, const char* name) {
  return member(object, name).is_string() ? object.at(name).get<std::string>() : "";
}

}  // namespace sandmoat::json
