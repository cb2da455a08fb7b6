#pragma once

#include <memory>
#include <vector>

#include "core/catalogue.hpp"

namespace sandmoat::host {

/// An instance of a plugin that is loaded and whose settings are checked, but that has not been started.
struct ConfiguredPlugin {
  core::LoadedPlugin plugin;
  Settings settings;
  std::shared_ptr<const ConfiguredPlugin> inner;  ///< What it wraps. Null unless it is a wrapper.

  /// This instance, then the one that it wraps, and so on.
  [[nodiscard]] std::vector<const ConfiguredPlugin*> layers() const;
  /// Whether both would start the same code with the same settings.
  bool operator==(const ConfiguredPlugin& other) const;

  /// Starts the plugin, and first those that it wraps. Whatever one of them throws becomes an `Error` that names it.
  template <class Kind>
  std::unique_ptr<Kind> create(Host& host) const {
    const auto is_kind = [](Plugin* made) { return dynamic_cast<Kind*>(made) != nullptr; };
    return std::unique_ptr<Kind>(static_cast<Kind*>(create_layers(host, is_kind).release()));
  }

 private:
  std::unique_ptr<Plugin> create_layers(Host& host, bool (*is_kind)(Plugin*)) const;
};

}  // namespace sandmoat::host
