#pragma once

#include <map>
#include <set>

#include "host/config/config.hpp"
#include "host/input/field.hpp"

namespace sandmoat::host {

/// Loads the plugins that a configuration names, and checks each one's `[plugin.NAME]` table against its descriptor.
class PluginReader {
 public:
  /// `root` is the whole configuration. A pin anywhere in it holds for every use of that library.
  explicit PluginReader(const Field& root);

  /// The plugin or instance that `choice` names, or `fallback` if it is absent, with the plugins that it wraps.
  ConfiguredPlugin read(const Field& choice, const std::string& fallback, std::string_view kind);
  /// The same for each of a list, in its order. `each` is given one before the next is read.
  std::vector<ConfiguredPlugin> read_list(const Field& list, std::string_view kind,
                                          const std::function<void(const ConfiguredPlugin&)>& each = {});
  /// For a list that this host does not run. It reads none of their settings.
  void skip_list(const Field& list, std::string_view kind);
  /// The names of the tables that no `read` has reached. Call it before `check_other_tables`.
  [[nodiscard]] std::vector<std::string> unused_tables() const;
  /// Checks the keys of the tables that are not in use, and refuses those of no plugin at all.
  void check_other_tables();

 private:
  /// A library, and the table that configures it. The table may be absent, and its key is the instance's name.
  struct Layer {
    core::LoadedPlugin library;
    Field table;
    Field preset;  ///< It has the keys that `table` lacks.
  };

  void note_pin(const Field& choice);
  [[nodiscard]] core::LoadedPlugin load(const Field& named_by, const core::PluginChoice& choice,
                                        std::string_view kind) const;
  /// Throws if `name` is no plugin's, but is close to that of an instance.
  void refuse_mistyped_instance(const Field& named_by, const std::string& name) const;
  [[nodiscard]] Layer find_layer(const Field& named_by, const std::string& fallback, std::string_view kind) const;
  /// That layer, then the one that it wraps, and so on. It checks the keys of their tables, but reads no value.
  std::vector<Layer> find_layers(const Field& named_by, const std::string& fallback, std::string_view kind);

  Field tables_;
  std::map<std::string, Field> pins_;  // The choices that have a `sha256`, by the real path of their library.
  std::set<std::string> checked_;
};

}  // namespace sandmoat::host
