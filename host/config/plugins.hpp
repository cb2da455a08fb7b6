#pragma once

#include <set>

#include "host/config/config.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

/// Loads the plugins that a configuration names, and checks each one's `[plugin.NAME]` table against its descriptor.
class PluginReader {
 public:
  explicit PluginReader(Field tables) : tables_(std::move(tables)) {}

  /// The plugin that `choice` names, or the bundled `fallback` if it is absent.
  ConfiguredPlugin read(const Field& choice, const std::string& fallback, std::string_view kind);
  /// Checks the tables of bundled plugins that are not in use, and refuses those of no plugin at all.
  void check_other_tables() const;

 private:
  Field tables_;
  std::set<std::string> used_;
};

}  // namespace sandmoat::host
