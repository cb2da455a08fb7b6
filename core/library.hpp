#pragma once

#include <string>

namespace sandmoat::core {

/// A shared library: a plugin, a part of a plugin, or a module of the host. This is the one place that loads code.
/// A library is never unloaded, because its objects and exceptions may outlive any owner.
class Library {
 public:
  /// With a `sha256`, it throws unless the file has that checksum, before any of the library's code runs. It then loads
  /// the very bytes that it checked.
  explicit Library(const std::string& path, const std::string& sha256 = "");

  /// The address of a symbol, or null if the library has none of that name.
  [[nodiscard]] const void* find(const char* symbol) const;

 private:
  std::string loaded_as_;  // The name by which the dynamic loader knows it.
};

/// Throws unless `actual` is the checksum that the file or folder at `path` is pinned to.
void require_checksum(const std::string& path, const std::string& actual, const std::string& pinned);

}  // namespace sandmoat::core
