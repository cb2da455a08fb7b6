#pragma once

#include <sandmoat/secrets.hpp>

namespace sandmoat::host {

/// Where the configuration says that a secret is.
struct SecretReference {
  enum class Kind : std::uint8_t { variable, file, plugin };
  Kind kind = Kind::variable;
  std::string name;  ///< Of the variable or the plugin, or the file's path.
  SecretParameters parameters;
  std::size_t max_size = 64 * KiB;

  /// For messages. It tells any two references apart.
  [[nodiscard]] std::string text() const;
};

/// The code of the error for a secret whose `from` names no plugin that has started.
inline constexpr const char* source_not_running = "source_not_running";

/// Whether the reader of a secret will take a new value without a restart.
enum class Following : std::uint8_t {
  no,
  yes,
  strictly,  ///< A file that is missing or empty also takes the last value away.
};

// Every error of the three below completes a sentence that starts with the secret's key.

/// Gives a configuration's secrets their values.
class SecretReader : public Interface {
 public:
  virtual RotatingSecret open(const std::string& key, const SecretReference& reference, Following following) = 0;
};

/// Reads a variable or a file.
std::string read_local_secret(const SecretReference& reference);

/// What was read from `reference`, as `bare_secret` gives it. Throws if that is empty or too long.
std::string checked_secret(std::string_view contents, const SecretReference& reference);

/// A secret without what an editor puts around it: a byte order mark, spaces and line ends. It is also for the value of
/// a variable, which is often the contents of a file.
std::string bare_secret(std::string_view text);

}  // namespace sandmoat::host
