#include "host/input/field.hpp"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>

#include <sandmoat/descriptors.hpp>

#include "core/json.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_keys = 2000;
constexpr std::int64_t practically_unbounded = std::int64_t{1} << 50U;

}  // namespace

struct Field::Document {
  Json root;
  Origin origin;
};

Field::Field(Json document, Origin origin)
    : document_(std::make_shared<Document>(Document{std::move(document), std::move(origin)})),
      value_(&document_->root) {}

Field::operator bool() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_text() const { return *this && value_->is_string(); }
bool Field::is_boolean() const { return *this && value_->is_boolean(); }
bool Field::is_number() const { return *this && value_->is_number(); }
bool Field::is_list() const { return *this && value_->is_array(); }
bool Field::is_table() const { return *this && value_->is_object(); }

bool Field::is_skipped() const {
  return document_ && std::ranges::any_of(document_->origin.skipped,
                                          [this](const std::string& skipped) { return is_within_key(skipped, path_); });
}

bool Field::same_as(const Field& other) const { return *this && other ? *value_ == *other.value_ : !*this && !other; }

bool is_within_key(std::string_view path, std::string_view outer) {
  return path.starts_with(outer) &&
         (path.size() == outer.size() || path[outer.size()] == '.' || path[outer.size()] == '[');
}

Field Field::child(const Json* value, std::string path, std::string key) const {
  Field field = *this;
  field.value_ = document_ && document_->origin.skipped.contains(path) ? nullptr : value;
  field.path_ = std::move(path);
  field.key_ = std::move(key);
  return field;
}

Field Field::operator[](const std::string& key) const {
  const bool present = *this && value_->is_object() && value_->contains(key);
  return child(present ? &value_->at(key) : nullptr, path_.empty() ? key : path_ + "." + key, key);
}

void Field::fail(const std::string& problem, const char* code) const {
  std::string where;
  if (document_ && !document_->origin.file.empty()) {
    const auto& lines = document_->origin.lines;
    // An absent key is reported at the table that should have it.
    auto line = lines.find(path_);
    if (line == lines.end()) line = lines.find(path_.substr(0, path_.rfind('.')));
    where = document_->origin.file + (line == lines.end() ? "" : ":" + std::to_string(line->second)) + ": ";
  }
  const std::string subject = path_.empty() ? "the body" : "`" + printable(path_.substr(0, 200)) + "`";
  throw FieldError({code, where + subject + " " + problem}, path_);
}

void Field::only(const std::vector<std::string_view>& keys) const {
  for (const Field& member : members(max_keys)) {
    if (std::ranges::find(keys, member.key()) != keys.end()) continue;
    member.fail(keys.empty() ? "is not a known key; there are none here"
                             : "is not a known key; the nearest is `" + nearest(member.key(), keys) + "`");
  }
}

std::vector<Field> Field::members(std::size_t most) const {
  std::vector<Field> found;
  if (!*this) return found;
  if (!value_->is_object()) fail(document_->origin.file.empty() ? "must be an object" : "must be a table");
  if (value_->size() > most) fail("has more than " + std::to_string(most) + " entries", code::too_large);
  for (const auto& member : value_->items()) found.push_back((*this)[member.key()]);
  std::erase_if(found, [](const Field& member) { return !member.is_given(); });
  return found;
}

std::vector<Field> Field::named_members(std::size_t most) const {
  std::vector<Field> found = members(most);
  for (const Field& member : found) {
    if (!is_dns_label(member.key())) member.fail("must be named with lower-case letters, digits and inner dashes");
  }
  return found;
}

std::vector<Field> Field::items(std::size_t most) const {
  std::vector<Field> found;
  if (!*this) return found;
  if (!value_->is_array()) fail("must be a list");
  if (value_->size() > most) fail("has more than " + std::to_string(most) + " entries", code::too_large);
  for (const Json& item : *value_) found.push_back(child(&item, path_ + "[" + std::to_string(found.size()) + "]", ""));
  std::erase_if(found, [](const Field& item) { return !item.is_given(); });
  return found;
}

std::optional<bool> Field::boolean() const {
  if (!*this) return std::nullopt;
  if (!value_->is_boolean()) fail("must be true or false, without quotes");
  return value_->get<bool>();
}

std::optional<std::int64_t> Field::integer(std::int64_t least, std::int64_t most) const {
  if (!*this) return std::nullopt;
  // Every limit of ours lies far below 2^53, so a double holds the value exactly.
  const double value = value_->is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    const bool quoted = value_->is_string() && whole_number(value_->get<std::string>());
    // A range that is only there to keep the arithmetic exact is of no help with a value of the wrong type.
    const bool shows_range = value == std::floor(value) || most < practically_unbounded;
    const std::string range = " from " + std::to_string(least) + " to " + std::to_string(most);
    fail("must be a whole number" + (shows_range ? range : "") + (quoted ? ", without quotes" : ""));
  }
  return static_cast<std::int64_t>(value);
}

std::optional<std::string> Field::bytes(std::size_t longest) const {
  if (!*this) return std::nullopt;
  if (!value_->is_string()) fail("must be text, in quotes");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > longest) fail("is longer than " + std::to_string(longest) + " bytes", code::too_large);
  return text;
}

std::optional<std::string> Field::text(std::size_t longest) const {
  auto value = bytes(longest);
  if (value && value->find('\0') != std::string::npos) fail("must not hold a NUL character");
  return value;
}

std::vector<std::string> Field::texts(std::size_t most, std::size_t longest) const {
  std::vector<std::string> found;
  for (const Field& item : items(most)) found.push_back(item.required(item.text(longest)));
  return found;
}

std::optional<std::string> Field::choice(const std::vector<std::string>& options) const {
  auto value = text();
  if (value && std::ranges::find(options, *value) == options.end()) {
    fail("must be one of " + join(options, ", ") + ", not " + quote(*value));
  }
  return value;
}

std::optional<std::string> Field::name() const {
  auto value = text();
  if (value && !is_dns_label(*value)) {
    fail("must be at most 63 lower-case letters, digits and inner dashes, not " + quote(*value));
  }
  return value;
}

std::string Field::as_quantity(const char* example) const {
  if (value_->is_string()) return value_->get<std::string>();
  if (!value_->is_number()) fail(std::string("must be a number, or text such as ") + example);
  return value_->is_number_float() ? std::to_string(value_->get<double>()) : value_->dump();
}

std::optional<std::int64_t> Field::size(std::int64_t least, std::int64_t most) const {
  if (!*this) return std::nullopt;
  const std::string text = as_quantity("512MiB");
  const auto bytes = parse_size(text);
  if (!bytes) fail("must be a size such as 512MiB or 1.5GB, not " + quote(text));
  if (*bytes < least || *bytes > most) {
    fail("must be from " + format_size(least) + " to " + format_size(most) + ", not " + format_size(*bytes));
  }
  return bytes;
}

std::optional<Duration> Field::duration(Duration least, Duration most) const {
  if (!*this) return std::nullopt;
  const std::string text = as_quantity("90s");
  const auto length = parse_duration(text);
  if (!length) fail("must be a duration such as 90s or 1h30m, not " + quote(text));
  if (*length < least || *length > most) {
    fail("must be from " + format_duration(least) + " to " + format_duration(most) + ", not " +
         format_duration(*length));
  }
  return length;
}

std::optional<std::int64_t> Field::cpu() const {
  if (!*this) return std::nullopt;
  const std::string text = as_quantity("500m");
  const auto millis = parse_cpu(text);
  if (!millis || *millis < 10 || *millis > 100'000'000) {
    fail("must be a number of cores from 0.01 to 100000, such as 0.5 or 500m, not " + quote(text));
  }
  return millis;
}

std::optional<std::string> Field::path() const {
  const auto value = text();
  if (!value) return std::nullopt;
  return as_path(*value);
}

std::string Field::as_path(std::string part) const {
  if (part.empty()) fail("must not be empty");
  if (part.starts_with("~/")) {
    const char* home = std::getenv("HOME");
    if (home == nullptr) fail("starts with ~, but HOME is not set");
    part.replace(0, 1, home);
  }
  return (std::filesystem::path(document_->origin.file).parent_path() / part).lexically_normal();
}

std::optional<std::string> Field::secret(Following following) const {
  if (!*this) return std::nullopt;
  const RotatingSecret opened = open_secret(secret_reference(), following);
  return opened.value();
}

SecretReference Field::secret_reference(std::string_view own_key) const {
  using Kind = SecretReference::Kind;
  std::vector<Field> keys = is_table() ? members(max_keys) : std::vector<Field>();
  std::erase_if(keys, [&](const Field& member) { return member.key() == own_key; });
  if (const auto plugin = (*this)["from"].text()) {
    SecretReference reference{Kind::plugin, *plugin};
    for (const Field& member : keys) {
      if (member.key() != "from") reference.parameters[member.key()] = member.required(member.text());
    }
    return reference;
  }
  if (keys.size() != 1) fail(R"(is a secret: write { env = "NAME" } or { file = "path" }, not the value)");
  const Field& place = keys.front();
  if (place.key() == "env") return {Kind::variable, place.required(place.text())};
  if (place.key() == "file") return {Kind::file, place.required(place.path())};
  place.fail("is not a known key; the nearest is `" +
             nearest(place.key(), std::vector<std::string_view>{"env", "file", "from"}) + "`");
}

RotatingSecret Field::open_secret(const SecretReference& reference, Following following) const {
  try {
    if (const auto& reader = document_->origin.secrets) return reader->open(path_, reference, following);
    return {reference.text(), [value = read_local_secret(reference)] { return value; }};
  } catch (const Error& error) {
    fail(error.what(), error.code() == source_not_running ? source_not_running : code::invalid);
  }
}

Field parse_json(std::string_view text) {
  if (trim(text).empty()) return {Json::object(), {}};
  if (text.find('\0') != std::string_view::npos) {
    throw Error(code::invalid, "the body holds a NUL byte; send JSON in UTF-8");
  }
  std::vector<std::set<std::string>> keys;
  std::size_t values = 0;
  const auto check = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > max_nesting) throw Error(code::too_large, "the body is nested more than 32 levels deep");
    if (++values > max_values) throw Error(code::too_large, "the body has more than 100000 keys and values");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event != Json::parse_event_t::key) return true;
    if (!keys.back().insert(parsed.get<std::string>()).second) {
      throw Error(code::invalid, "the body has the key " + quote(parsed.get<std::string>()) + " twice");
    }
    if (keys.back().size() > max_keys) throw Error(code::too_large, "an object has more than 2000 keys");
    return true;
  };
  try {
    Json body = Json::parse(text, check);
    if (!body.is_object()) throw Error(code::invalid, "the body must be a JSON object");
    return {std::move(body), {}};
  } catch (const Json::exception& error) {
    // The parser's message goes on to quote the input, which may hold a secret.
    std::string cause = error.what();
    cause = cause.substr(0, cause.find("; last read")).substr(cause.find("] ") + 2, 200);
    throw Error(code::invalid, "the body is not valid JSON: " + cause);
  }
}

}  // namespace sandmoat::host
