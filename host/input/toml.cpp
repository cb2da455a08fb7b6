#include <algorithm>

#include <toml++/toml.h>

#include "core/json.hpp"
#include "host/input/field.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// toml++ limits the nesting of values, but recurses once for each part of a dotted key.
constexpr std::ptrdiff_t max_dots_in_a_line = 1000;

// NOLINTNEXTLINE(misc-no-recursion): `max_nesting` bounds it.
Json convert(const toml::node& node, const std::string& path, int depth, Origin& origin) {
  const std::size_t line = node.source().begin.line;
  const auto refuse = [&](const std::string& problem) {
    return Error(code::invalid, origin.file + ":" + std::to_string(line) + ": " + quote(path) + " " + problem);
  };
  if (depth > max_nesting) throw refuse("is nested more than 32 levels deep");
  origin.lines.emplace(path, line);
  if (const auto* table = node.as_table()) {
    Json object = Json::object();
    for (const auto& [key, value] : *table) {
      const std::string name(key.str());
      object[name] = convert(value, (path.empty() ? path : path + ".") + name, depth + 1, origin);
    }
    return object;
  }
  if (const auto* array = node.as_array()) {
    Json items = Json::array();
    for (const auto& item : *array) {
      items.push_back(convert(item, path + "[" + std::to_string(items.size()) + "]", depth + 1, origin));
    }
    return items;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* real = node.as_floating_point()) return real->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  throw refuse("is a date or time, which no key takes; write a duration as \"1h30m\"");
}

}  // namespace

Field parse_toml(std::string_view text, Origin origin) {
  const std::string file = origin.file;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') != std::string_view::npos) {
    throw Error(code::invalid, file + " is UTF-16 or binary; save it as UTF-8");
  }
  for (const auto& line : split(text, '\n')) {
    if (std::ranges::count(line, '.') > max_dots_in_a_line) {
      throw Error(code::invalid, file + " has a line with more than 1000 dots; split it");
    }
  }
  try {
    Json document = convert(toml::parse(text, std::string_view(file)), "", 0, origin);
    return {std::move(document), std::move(origin)};
  } catch (const toml::parse_error& error) {
    throw Error(code::invalid,
                file + ":" + std::to_string(error.source().begin.line) + ": " + std::string(error.description()));
  }
}

}  // namespace sandmoat::host
