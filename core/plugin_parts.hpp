#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace sandmoat::core {

/// The code that a plugin has outside its library: other libraries, programs and scripts. The library holds their
/// checksums, so a pin on the library covers them too. Nothing is read or checked for a plugin that has no pin.
class PluginParts {
 public:
  /// `listing` is the library's `sandmoat_parts`, which sdk/cmake/SandmoatParts.cmake writes.
  PluginParts(std::string_view listing, const std::string& library, const std::string& helper_dir, bool pinned);

  /// As `Host::part` and `Host::load_part`.
  [[nodiscard]] std::string path(const std::string& name) const;
  [[nodiscard]] const void* load(const std::string& name, const char* symbol) const;

 private:
  struct Part {
    std::string path;
    std::string sha256;  // Empty unless the plugin is pinned.
    /// The inode, size and time of change of each of its files when it last passed the check.
    mutable std::string checked_state;
  };

  [[nodiscard]] const Part& find(const std::string& name) const;
  void check(const Part& part) const;

  std::map<std::string, Part> parts_;
  mutable std::mutex mutex_;
};

}  // namespace sandmoat::core
