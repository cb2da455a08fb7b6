#include <charconv>
#include <set>

#include <sandmoat/grants.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat {
namespace {

using ParameterType = GrantParameter::Type;

constexpr std::size_t max_parameters = 64;

bool has_no_control_character(const std::string& text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

bool is_relative_folder(const std::string& path) {
  if (path.empty()) return true;
  const std::string enclosed = "/" + path + "/";
  return has_no_control_character(path) && std::ranges::none_of(std::array{"//", "/./", "/../", "\\"}, [&](auto* bad) {
           return enclosed.find(bad) != std::string::npos;
         });
}

std::optional<GrantValue> as_boolean(const GrantValue& value) {
  if (std::holds_alternative<bool>(value)) return value;
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr || (*text != "true" && *text != "false")) return std::nullopt;
  return *text == "true";
}

std::optional<GrantValue> as_integer(const GrantParameter& parameter, const GrantValue& value) {
  std::int64_t number = 0;
  if (const auto* text = std::get_if<std::string>(&value)) {
    const char* end = text->data() + text->size();
    const auto result = std::from_chars(text->data(), end, number);
    if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  } else if (const auto* given = std::get_if<std::int64_t>(&value)) {
    number = *given;
  } else {
    return std::nullopt;
  }
  if (number < parameter.least || number > parameter.most) return std::nullopt;
  return number;
}

std::optional<GrantValue> as_names(const GrantValue& value) {
  std::vector<std::string> entries;
  if (const auto* text = std::get_if<std::string>(&value)) {
    entries.push_back(*text);
  } else if (const auto* list = std::get_if<std::vector<std::string>>(&value)) {
    entries = *list;
  } else {
    return std::nullopt;
  }
  const bool valid = std::ranges::all_of(entries, [](const std::string& entry) {
    return !entry.empty() && !entry.starts_with(':') && !entry.ends_with(':') && has_no_control_character(entry);
  });
  if (!valid) return std::nullopt;
  return entries;
}

}  // namespace

std::string service_name(std::string_view route) {
  return std::string(route.starts_with(services_prefix) ? route.substr(services_prefix.size()) : route);
}

std::pair<std::string, std::string> name_and_part(const std::string& entry) {
  const std::size_t colon = entry.find(':');
  return {entry.substr(0, colon), colon == std::string::npos ? "" : entry.substr(colon + 1)};
}

GrantValue default_of(const GrantParameter& parameter) {
  if (parameter.default_value) return *parameter.default_value;
  switch (parameter.type) {
    case ParameterType::boolean:
      return false;
    case ParameterType::integer:
      return parameter.least;
    case ParameterType::level:
      return parameter.levels.empty() ? "" : parameter.levels.front();
    case ParameterType::text:
    case ParameterType::folder:
      return std::string();
    case ParameterType::names:
    case ParameterType::upstreams:
      break;
  }
  return std::vector<std::string>();
}

std::optional<GrantValue> typed_for(const GrantParameter& parameter, const GrantValue& value) {
  const auto text_if = [&](const auto& fits) -> std::optional<GrantValue> {
    const auto* text = std::get_if<std::string>(&value);
    if (text == nullptr || !fits(*text)) return std::nullopt;
    return value;
  };
  switch (parameter.type) {
    case ParameterType::boolean:
      return as_boolean(value);
    case ParameterType::integer:
      return as_integer(parameter, value);
    case ParameterType::level:
      return text_if([&](const std::string& text) { return std::ranges::count(parameter.levels, text) > 0; });
    case ParameterType::text:
      return text_if(has_no_control_character);
    case ParameterType::folder:
      return text_if(is_relative_folder);
    case ParameterType::names:
    case ParameterType::upstreams:
      break;
  }
  return as_names(value);
}

std::string expected_for(const GrantParameter& parameter) {
  switch (parameter.type) {
    case ParameterType::boolean:
      return "true or false";
    case ParameterType::integer:
      if (parameter.most == GrantParameter().most)
        return "a whole number of at least " + std::to_string(parameter.least);
      return "a whole number from " + std::to_string(parameter.least) + " to " + std::to_string(parameter.most);
    case ParameterType::level:
      return "one of " + join(parameter.levels, ", ");
    case ParameterType::text:
      return "text with no control character";
    case ParameterType::folder:
      return "a folder such as a/b, with no slash at either end, no backslash and no part that is . or ..";
    case ParameterType::names:
    case ParameterType::upstreams:
      break;
  }
  return "a list of entries that are NAME or NAME:PART";
}

void check_declaration(const GrantDeclaration& declaration) {
  const auto& parameters = declaration.parameters;
  if (parameters.size() > max_parameters) throw Error(code::invalid, "its grant has more than 64 parameters");
  if (std::ranges::count(parameters, ParameterType::upstreams, &GrantParameter::type) > 1) {
    throw Error(code::invalid, "its grant has more than one parameter of the type `upstreams`");
  }
  std::set<std::string> seen;
  for (const GrantParameter& parameter : parameters) {
    const std::string& name = parameter.name;
    const std::string subject = "its grant's parameter '" + name + "' ";
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
      throw Error(code::invalid, subject + "must be named with lower-case letters, digits and underscores");
    }
    if (!seen.insert(name).second) throw Error(code::invalid, subject + "is declared twice");
    if (typed_for(parameter, default_of(parameter)) != default_of(parameter)) {
      throw Error(code::invalid, subject + "has a default that is not " + expected_for(parameter));
    }
  }
}

}  // namespace sandmoat
