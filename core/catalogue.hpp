#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/plugin.hpp>

namespace sandmoat::core {

class PluginParts;

/// A plugin's library as the configuration names it.
struct PluginChoice {
  std::string source;  ///< A bundled plugin's name, or the absolute path of a library.
  std::string sha256;  ///< Empty when it is not pinned.
  bool operator==(const PluginChoice&) const = default;
};

/// One instance of a plugin whose library is loaded.
struct LoadedPlugin {
  /// The library's descriptor as the rest of the host should see it. It has the instance's name, and for a wrapper also
  /// the capabilities and weaker modes of what it wraps.
  std::shared_ptr<const Descriptor> descriptor;
  std::string library_name;  ///< The name in the library's own descriptor.
  std::string path;
  std::string sha256;  ///< Empty when it is not pinned.
  std::shared_ptr<const PluginParts> parts;

  [[nodiscard]] std::string name() const { return descriptor->name; }
  /// Whether the operator gave it another name than its library's.
  [[nodiscard]] bool is_named_instance() const { return name() != library_name; }
  [[nodiscard]] bool is_wrapper() const { return descriptor->wrap != nullptr; }
  [[nodiscard]] bool can(std::string_view capability) const;

  /// This library as the instance `instance_name`, around `inner` unless that is null.
  [[nodiscard]] LoadedPlugin instance(const std::string& instance_name, const LoadedPlugin* inner) const;
};

/// Finds, checks and loads plugins of every kind.
class Catalogue {
 public:
  explicit Catalogue(std::string helper_dir) : helper_dir_(std::move(helper_dir)) {}

  /// Throws, naming both sides, unless the plugin fits this host and is of `kind`. An empty `kind` takes any.
  [[nodiscard]] LoadedPlugin load(const PluginChoice& choice, std::string_view kind) const;
  [[nodiscard]] std::vector<std::string> bundled() const;
  /// The file that `load` would open.
  [[nodiscard]] std::string path_of(const PluginChoice& choice) const;

 private:
  std::string helper_dir_;
};

}  // namespace sandmoat::core
