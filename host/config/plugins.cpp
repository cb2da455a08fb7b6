#include "host/config/plugins.hpp"

#include <algorithm>
#include <filesystem>

#include "host/config/plugin_settings.hpp"
#include "host/config/presets.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t most_plugin_tables = 100;
constexpr std::size_t most_wrappers = 8;

core::PluginChoice read_choice(const Field& choice) {
  if (choice.is_list() || choice.is_number() || choice.is_boolean()) {
    choice.fail("must be the name or path of one plugin, in quotes, or a table with `path` and `sha256`");
  }
  core::PluginChoice result;
  if (!choice.is_text()) {
    choice.only({"path", "sha256"});
    result.sha256 = lower(choice["sha256"].text().value_or(""));
    if (choice["sha256"] &&
        (result.sha256.size() != 64 || result.sha256.find_first_not_of("0123456789abcdef") != std::string::npos)) {
      choice["sha256"].fail("must be 64 hexadecimal digits");
    }
  }
  const Field source = choice.is_text() ? choice : choice["path"];
  result.source = source.required(source.text());
  if (result.source.find_first_of("/.") != std::string::npos) result.source = source.required(source.path());
  return result;
}

// `named_by` is the key that holds the choice. It is absent for a default.
core::LoadedPlugin load_library(const Field& named_by, const core::PluginChoice& choice, std::string_view kind) {
  try {
    return catalogue().load(choice, kind);
  } catch (const Error& error) {
    if (!named_by) throw;
    named_by.fail(std::string("cannot be used: ") + error.what());
  }
}

std::string real_path_of(const core::PluginChoice& choice) {
  const std::string path = catalogue().path_of(choice);
  std::error_code missing;
  const std::string real = std::filesystem::canonical(path, missing);
  return missing ? path : real;
}

}  // namespace

PluginReader::PluginReader(const Field& root) : tables_(root["plugin"]) {
  // Loading a library runs its code, so all pins must be known before the first is loaded.
  for (const char* key : {"runtime", "store", "epoch_store", "egress", "harness"}) note_pin(root["plugins"][key]);
  for (const char* key : {"services", "auth", "secrets", "policies", "sinks"}) {
    for (const Field& choice : root["plugins"][key].items(100)) note_pin(choice);
  }
  for (const Field& table : root["templates"].named_members(1000)) note_pin(table["harness"]);
  for (const Field& table : tables_.members(most_plugin_tables)) {
    note_pin(table["use"]);
    note_pin(table["wraps"]);
    if (!table["use"]) continue;
    if (!is_dns_label(table.key())) table.fail("must be named with lower-case letters, digits and inner dashes");
    if (const auto bundled = catalogue().bundled(); std::ranges::count(bundled, table.key()) > 0) {
      table["use"].fail("cannot be set, because " + table.key() + " is a bundled plugin; choose another name");
    }
  }
}

void PluginReader::note_pin(const Field& choice) {
  if (choice["sha256"]) pins_.emplace(real_path_of(read_choice(choice)), choice);
}

core::LoadedPlugin PluginReader::load(const Field& named_by, const core::PluginChoice& choice,
                                      std::string_view kind) const {
  const auto pin = pins_.empty() || !choice.sha256.empty() ? pins_.end() : pins_.find(real_path_of(choice));
  if (pin == pins_.end()) return load_library(named_by, choice, kind);
  return load_library(pin->second, {choice.source, read_choice(pin->second).sha256}, kind);
}

void PluginReader::refuse_mistyped_instance(const Field& named_by, const std::string& name) const {
  std::error_code ignored;
  if (name.starts_with('/') || std::filesystem::exists(catalogue().path_of({name}), ignored)) return;
  const std::vector<Field> tables = tables_.members(most_plugin_tables);
  std::vector<std::string_view> instances;
  for (const Field& table : tables) {
    if (table["use"]) instances.emplace_back(table.key());
  }
  const std::string hint = suggestion(name, instances, "");
  if (!hint.empty()) named_by.fail("cannot be used: there is no plugin " + quote(name) + hint);
}

PluginReader::Layer PluginReader::find_layer(const Field& named_by, const std::string& fallback,
                                             std::string_view kind) const {
  const core::PluginChoice choice = named_by ? read_choice(named_by) : core::PluginChoice{fallback};
  // A table that has `use` is whole. Under a preset's name, any other changes some of the preset's keys.
  const Field preset = tables_[choice.source]["use"] ? Field() : find_preset(choice.source);
  const Field use = preset ? preset["use"] : tables_[choice.source]["use"];
  if (!use) {
    if (named_by) refuse_mistyped_instance(named_by, choice.source);
    core::LoadedPlugin library = load(named_by, choice, kind);
    const Field table = tables_[library.name()];
    if (table["use"]) table["use"].fail("makes an instance with the same name as the plugin " + library.path);
    return {std::move(library), table};
  }
  if (!choice.sha256.empty()) named_by["sha256"].fail("belongs in `plugin." + choice.source + ".use`");
  const core::PluginChoice used = read_choice(use);
  if (tables_[used.source]["use"]) use.fail("must name a bundled plugin or a library, and not another instance");
  core::LoadedPlugin library = load(use, used, "");
  if (!kind.empty() && kind != library.descriptor->kind) {
    const Field& at_fault = named_by ? named_by : use;
    at_fault.fail("cannot be used: " + choice.source + " uses " + library.name() + ", and " + library.name() +
                  " is a " + library.descriptor->kind + " plugin, but a " + std::string(kind) +
                  " plugin is needed here");
  }
  return {std::move(library), tables_[choice.source], preset};
}

std::vector<PluginReader::Layer> PluginReader::find_layers(const Field& named_by, const std::string& fallback,
                                                           std::string_view kind) {
  std::vector<Layer> layers{find_layer(named_by, fallback, kind)};
  std::vector<std::string> names{layers.back().table.key()};
  while (layers.back().library.is_wrapper()) {
    const Descriptor& wrapper = *layers.back().library.descriptor;
    const Field wraps = layers.back().table["wraps"];
    if (!wraps && wrapper.wraps == nullptr) {
      wraps.fail(std::string("is required: the ") + wrapper.kind + " plugin that this one wraps");
    }
    if (layers.size() > most_wrappers) wraps.fail("makes a stack of more than 8 wrappers", code::too_large);
    Layer inner = find_layer(wraps, wraps ? "" : wrapper.wraps, wrapper.kind);
    const bool is_cycle = std::ranges::count(names, inner.table.key()) > 0;
    names.push_back(inner.table.key());
    if (is_cycle) wraps.fail("makes a cycle: " + join(names, " wraps "));
    layers.push_back(std::move(inner));
  }
  for (const Layer& layer : layers) {
    std::vector<std::string_view> own_keys{"use"};
    if (layer.library.is_wrapper()) {
      own_keys.emplace_back("wraps");
    } else if (layer.table["wraps"]) {
      layer.table["wraps"].fail("cannot be set, because " + layer.library.name() + " is not a wrapper");
    }
    check_setting_keys(layer.table, layer.library.descriptor->settings, own_keys);
    checked_.insert(layer.table.key());
  }
  return layers;
}

ConfiguredPlugin PluginReader::read(const Field& choice, const std::string& fallback, std::string_view kind) {
  std::vector<Layer> innermost_first = find_layers(choice, fallback, kind);
  std::ranges::reverse(innermost_first);
  std::shared_ptr<const ConfiguredPlugin> built;
  for (const auto& [library, table, preset] : innermost_first) {
    auto layer = std::make_shared<ConfiguredPlugin>();
    layer->plugin = library.instance(table.key(), built ? &built->plugin : nullptr);
    layer->settings = read_settings(table, library.descriptor->settings, preset);
    layer->inner = std::move(built);
    built = std::move(layer);
  }
  return *built;
}

std::vector<ConfiguredPlugin> PluginReader::read_list(const Field& list, std::string_view kind,
                                                      const std::function<void(const ConfiguredPlugin&)>& each) {
  std::vector<ConfiguredPlugin> all;
  for (const Field& choice : list.items(100)) {
    ConfiguredPlugin next = read(choice, "", kind);
    const std::string name = next.plugin.name();
    if (!is_dns_label(name)) choice.fail("must be a plugin whose name is a lower-case DNS label");
    if (std::ranges::any_of(all, [&](const ConfiguredPlugin& one) { return one.plugin.name() == name; })) {
      choice.fail("names " + name + " a second time; give each use an instance of its own");
    }
    if (each) each(next);
    all.push_back(std::move(next));
  }
  return all;
}

void PluginReader::skip_list(const Field& list, std::string_view kind) {
  for (const Field& choice : list.items(100)) {
    // A bundled plugin's table is known to be one without loading its library.
    if (choice.is_text() && std::ranges::count(catalogue().bundled(), choice.text()) > 0) {
      checked_.insert(choice.required(choice.text()));
    } else {
      find_layers(choice, "", kind);
    }
  }
}

std::vector<std::string> PluginReader::unused_tables() const {
  std::vector<std::string> names;
  for (const Field& table : tables_.members(most_plugin_tables)) {
    if (!checked_.contains(table.key())) names.push_back(table.key());
  }
  return names;
}

void PluginReader::check_other_tables() {
  const std::vector<Field> tables = tables_.members(most_plugin_tables);
  // Instances come first, since one of them may wrap a library that has a table too.
  for (const Field& table : tables) {
    if (table["use"] && !checked_.contains(table.key())) find_layers({}, table.key(), "");
  }
  for (const Field& table : tables) {
    if (checked_.contains(table.key())) continue;
    std::vector<std::string> known = catalogue().bundled();
    if (std::ranges::find(known, table.key()) == known.end() && !find_preset(table.key())) {
      known.insert(known.end(), checked_.begin(), checked_.end());
      const std::vector<std::string_view> names(known.begin(), known.end());
      table.fail("is not the name of a plugin; the nearest is `" + nearest(table.key(), names) +
                 "`. A table for a new instance needs the key `use`");
    }
    find_layers({}, table.key(), "");
  }
}

}  // namespace sandmoat::host
