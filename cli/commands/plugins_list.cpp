#include <set>

#include "cli/commands/list.hpp"
#include "cli/options.hpp"
#include "cli/plugins_in_use.hpp"
#include "cli/records.hpp"
#include "host/install/install.hpp"

namespace sandmoat::cli {
namespace {

Json describe_plugin(const core::LoadedPlugin& plugin, bool in_use) {
  constexpr std::array types{"boolean", "integer", "text", "path", "size", "duration", "secret", "texts", "url"};
  const Descriptor& about = *plugin.descriptor;
  Json settings = Json::array();
  for (const Setting& setting : about.settings) {
    settings.push_back({{"name", setting.name},
                        {"type", types.at(static_cast<std::size_t>(setting.type))},
                        {"required", setting.required},
                        {"help", setting.help}});
  }
  return {{"name", about.name},
          {"kind", about.kind},
          {"version", about.version},
          {"summary", about.summary},
          {"in_use", in_use},
          {"path", plugin.path},
          {"settings", settings},
          {"capabilities", std::vector<std::string>(about.capabilities.begin(), about.capabilities.end())},
          {"weaker_modes", std::vector<std::string>(about.weaker_modes.begin(), about.weaker_modes.end())}};
}

Row plugin_row(const Json& item) {
  return {item.at("name"), item.at("kind"), item.at("version"), item.at("in_use") == true ? "yes" : "no",
          item.at("summary")};
}

struct PluginsListCommand : Command {
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    declare_config(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    Json items = Json::array();
    std::set<std::string> paths_in_use;
    for (const auto& plugin : plugins_in_use(host::load_config(overrides, host::Role::embedded))) {
      items.push_back(describe_plugin(plugin, true));
      paths_in_use.insert(plugin.path);
    }
    for (const auto& name : host::catalogue().bundled()) {
      if (const auto plugin = host::catalogue().load({name}, ""); !paths_in_use.contains(plugin.path)) {
        items.push_back(describe_plugin(plugin, false));
      }
    }
    print_items(items, json, {"NAME", "KIND", "VERSION", "IN USE", "SUMMARY"}, plugin_row);
    return 0;
  }
};

}  // namespace

CommandEntry plugins_list_command() {
  return entry_for<PluginsListCommand>("plugins list", "List the bundled and the configured plugins");
}

}  // namespace sandmoat::cli
