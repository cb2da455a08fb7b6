#include "host/config/plugin_list.hpp"

#include <array>
#include <set>

#include "host/install/install.hpp"

namespace sandmoat::host {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): a descriptor's tables are constants, of a fixed depth.
Json describe_settings(std::span<const Setting> settings) {
  constexpr std::array types{"boolean", "integer", "text", "path",  "size",   "duration",
                             "secret",  "texts",   "url",  "table", "tables", "rotating_secret"};
  Json items = Json::array();
  for (const Setting& setting : settings) {
    Json item{{"name", setting.name},
              {"type", types.at(static_cast<std::size_t>(setting.type))},
              {"required", setting.required},
              {"help", setting.help}};
    if (!setting.members.empty()) item["members"] = describe_settings(setting.members);
    items.push_back(std::move(item));
  }
  return items;
}

Json describe_instance(const ConfiguredPlugin& instance, bool in_use) {
  const core::LoadedPlugin& plugin = instance.plugin;
  const Descriptor& about = *plugin.descriptor;
  return {{"name", about.name},
          {"kind", about.kind},
          {"version", about.version},
          {"summary", about.summary},
          {"in_use", in_use},
          {"use", plugin.is_named_instance() ? Json(plugin.library_name) : Json()},
          {"wraps", instance.inner ? Json(instance.inner->plugin.name()) : Json()},
          {"path", plugin.path},
          {"settings", describe_settings(about.settings)},
          {"capabilities", std::vector<std::string>(about.capabilities.begin(), about.capabilities.end())},
          {"weaker_modes", std::vector<std::string>(about.weaker_modes.begin(), about.weaker_modes.end())}};
}

}  // namespace

Json list_plugins(const Config& config) {
  Json items = Json::array();
  std::set<std::string> listed;
  for (const ConfiguredPlugin* instance : config.instances()) {
    items.push_back(describe_instance(*instance, true));
    listed.insert(instance->plugin.path);
  }
  for (const std::string& name : catalogue().bundled()) {
    const ConfiguredPlugin bundled{.plugin = catalogue().load({name}, "")};
    if (!listed.contains(bundled.plugin.path)) items.push_back(describe_instance(bundled, false));
  }
  return items;
}

}  // namespace sandmoat::host
