#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::host {

/// Where a document came from. Both are empty for a request's body.
struct Origin {
  std::string file;
  std::map<std::string, std::size_t> lines;  ///< By the path of a key, such as `server.admin_keys[0]`.
};

/// One value in a TOML file or a JSON body, which are read by the same rules. It may be absent, as null is.
/// Every reader gives nothing for an absent value, and for a wrong one throws an error that says where it stands.
class Field {
 public:
  Field() = default;
  Field(nlohmann::ordered_json document, Origin origin);

  explicit operator bool() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool is_boolean() const;
  [[nodiscard]] bool is_number() const;
  [[nodiscard]] bool is_list() const;
  /// It is there, even if as null.
  [[nodiscard]] bool is_given() const { return value_ != nullptr; }
  [[nodiscard]] const std::string& key() const { return key_; }
  Field operator[](const std::string& key) const;

  /// Requires an object with no other keys than these.
  void only(const std::vector<std::string_view>& keys) const;
  /// The members of an object whose keys are the user's own.
  [[nodiscard]] std::vector<Field> members(std::size_t most) const;
  /// The same, where each key must be a lower-case DNS label.
  [[nodiscard]] std::vector<Field> named_members(std::size_t most) const;
  [[nodiscard]] std::vector<Field> items(std::size_t most) const;

  [[nodiscard]] std::optional<bool> boolean() const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::int64_t least, std::int64_t most) const;
  /// Text that may hold NUL.
  [[nodiscard]] std::optional<std::string> bytes(std::size_t longest) const;
  [[nodiscard]] std::optional<std::string> text(std::size_t longest = 4096) const;
  [[nodiscard]] std::vector<std::string> texts(std::size_t most, std::size_t longest = 4096) const;
  [[nodiscard]] std::optional<std::string> choice(const std::vector<std::string>& options) const;
  /// A lower-case DNS label.
  [[nodiscard]] std::optional<std::string> name() const;
  [[nodiscard]] std::optional<std::int64_t> size(std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::optional<Duration> duration(Duration least, Duration most) const;
  [[nodiscard]] std::optional<std::int64_t> cpu() const;
  /// Made absolute from the file's folder.
  [[nodiscard]] std::optional<std::string> path() const;
  /// The same for a part of its text.
  [[nodiscard]] std::string as_path(std::string part) const;
  /// Reads `{ env = "NAME" }` or `{ file = "path" }`. No message ever shows the value.
  [[nodiscard]] std::optional<std::string> secret() const;

  template <class T>
  [[nodiscard]] T required(std::optional<T> value) const {
    if (!value) fail("is required");
    return std::move(*value);
  }
  [[noreturn]] void fail(const std::string& problem, const char* code = code::invalid) const;

 private:
  struct Document;
  [[nodiscard]] Field child(const nlohmann::ordered_json* value, std::string path, std::string key) const;
  [[nodiscard]] std::string as_quantity(const char* example) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::ordered_json* value_ = nullptr;
  std::string path_;
  std::string key_;
};

inline constexpr int max_nesting = 32;
inline constexpr std::size_t max_values = 100'000;

/// A secret without what an editor puts around it: a byte order mark, spaces and line ends. It is also for the value of
/// a variable, which is often the contents of a file.
std::string bare_secret(std::string_view text);

/// Parses a request's body. An empty one reads as `{}`.
Field parse_json(std::string_view text);

/// Parses a configuration file.
Field parse_toml(std::string_view text, const std::string& file);

}  // namespace sandmoat::host
