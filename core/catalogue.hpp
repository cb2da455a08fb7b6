#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <sandmoat/plugin.hpp>

namespace sandmoat::core {

/// A plugin as the configuration names it.
struct PluginChoice {
  std::string source;  ///< A bundled plugin's name, or the absolute path of a library.
  std::string sha256;  ///< Empty when it is not pinned.
  bool operator==(const PluginChoice&) const = default;
};

struct LoadedPlugin {
  const Descriptor* descriptor = nullptr;
  std::string path;

  [[nodiscard]] std::string name() const { return descriptor->name; }
  [[nodiscard]] bool can(std::string_view capability) const;

  /// Starts the plugin. Whatever it throws becomes an `Error` that names it.
  template <class Kind>
  std::unique_ptr<Kind> create(Host& host, const Settings& settings) const {
    std::unique_ptr<Plugin> plugin = create_any(host, settings);
    if (dynamic_cast<Kind*>(plugin.get()) == nullptr) {
      throw Error(code::invalid,
                  "the plugin " + name() + " did not make a " + descriptor->kind + ", as it said it would");
    }
    return std::unique_ptr<Kind>(static_cast<Kind*>(plugin.release()));
  }

 private:
  std::unique_ptr<Plugin> create_any(Host& host, const Settings& settings) const;
};

/// Finds, checks and loads plugins of every kind.
class Catalogue {
 public:
  explicit Catalogue(std::string folder) : folder_(std::move(folder)) {}

  /// Throws, naming both sides, unless the plugin fits this host and is of `kind`. An empty `kind` takes any.
  [[nodiscard]] LoadedPlugin load(const PluginChoice& choice, std::string_view kind) const;
  [[nodiscard]] std::vector<std::string> bundled() const;

 private:
  std::string folder_;
};

/// The address of `symbol` in a library that is loaded for good: objects and exceptions may outlive any owner.
const void* load_symbol(const std::string& path, const char* symbol);

}  // namespace sandmoat::core
