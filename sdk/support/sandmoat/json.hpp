#pragma once

#include <nlohmann/json.hpp>

#include <sandmoat/http_helpers.hpp>

/// JSON as services read and write it. A plugin that includes this needs nlohmann/json.
namespace sandmoat::json {

using Json = nlohmann::json;

/// Follows a parse without keeping anything, and stops it when the text has too many levels or values.
class SizeCheck final : public Json::json_sax_t {
 public:
  static constexpr int max_depth = 64;
  static constexpr int max_values = 200'000;

  [[nodiscard]] bool is_too_large() const { return depth_ > max_depth || values_ > max_values; }

  bool null() override { return count(0); }
  bool boolean(bool /*value*/) override { return count(0); }
  bool number_integer(number_integer_t /*value*/) override { return count(0); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(0); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(0); }
  bool string(string_t& /*value*/) override { return count(0); }
  bool binary(binary_t& /*value*/) override { return count(0); }
  bool start_object(std::size_t /*size*/) override { return count(1); }
  bool start_array(std::size_t /*size*/) override { return count(1); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool key(string_t& /*name*/) override { return true; }
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool count(int levels) {
    depth_ += levels;
    ++values_;
    return !is_too_large();
  }

  int depth_ = 0;
  int values_ = 0;
};

/// Throws `code`, about `what`, for all that is not JSON of at most 64 levels and 200,000 values.
inline Json parse(std::string_view text, const char* code, const std::string& what) {
  // A parser callback could count in one pass, but it takes time with the square of a list's length.
  if (SizeCheck check; !Json::sax_parse(text, &check) && check.is_too_large()) {
    throw Error(code, what + " has more than 64 levels or 200000 values");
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
