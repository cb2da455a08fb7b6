#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/error.hpp>
#include <sandmoat/types.hpp>

#include "host/input/secret_reference.hpp"

namespace sandmoat::host {

/// Where a document came from. All of it is empty for a request's body.
struct Origin {
  std::string file;
  std::map<std::string, std::size_t> lines;  ///< By the path of a key, such as `server.admin_keys[0]`.
  /// Keys that read as absent, by their paths. Their faults are known already, and the reader is looking for more.
  std::set<std::string> skipped;
  std::shared_ptr<SecretReader> secrets;  ///< Without it, variables and files are read once.
};

/// A fault in one value.
class FieldError : public Error {
 public:
  FieldError(const Error& cause, std::string path) : Error(cause), path_(std::move(path)) {}
  [[nodiscard]] const std::string& path() const noexcept { return path_; }

 private:
  std::string path_;
};

/// Whether the key at `path` is the one at `outer`, or lies within it.
bool is_within_key(std::string_view path, std::string_view outer);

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
  /// It, or something within it, is among `Origin::skipped`. So nothing follows from its being absent or empty.
  [[nodiscard]] bool is_skipped() const;
  /// Whether the two are written alike.
  [[nodiscard]] bool same_as(const Field& other) const;
  [[nodiscard]] bool is_table() const;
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
  /// Reads `{ env = "NAME" }`, `{ file = "path" }` or `{ from = "PLUGIN", ... }`. No message ever shows the value.
  [[nodiscard]] std::optional<std::string> secret(Following following = Following::no) const;
  /// Where such a secret is. `own_key` is a key of its table that the caller reads.
  [[nodiscard]] SecretReference secret_reference(std::string_view own_key = {}) const;
  /// Reads a secret that this value refers to.
  [[nodiscard]] RotatingSecret open_secret(const SecretReference& reference, Following following) const;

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

/// Parses a request's body. An empty one reads as `{}`.
Field parse_json(std::string_view text);

/// Parses a configuration file.
Field parse_toml(std::string_view text, Origin origin);

}  // namespace sandmoat::host
