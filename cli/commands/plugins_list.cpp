#include "cli/commands/list.hpp"
#include "cli/options.hpp"
#include "cli/records.hpp"
#include "host/config/plugin_list.hpp"

namespace sandmoat::cli {
namespace {

Row plugin_row(const Json& item) {
  std::string summary = item.at("summary");
  if (!item.at("use").is_null()) summary += "; an instance of " + plain(item.at("use"));
  if (!item.at("wraps").is_null()) summary += "; wraps " + plain(item.at("wraps"));
  return {item.at("name"), item.at("kind"), item.at("version"), item.at("in_use") == true ? "yes" : "no", summary};
}

struct PluginsListCommand : Command {
  bool json = false;
  host::Overrides overrides;

  void declare(Flags& flags) override {
    declare_json(flags, json);
    declare_config(flags, overrides);
  }

  [[nodiscard]] int execute() const override {
    host::Overrides listing = overrides;
    listing.purpose = host::Purpose::listing;
    const Json items = host::list_plugins(host::load_config(listing, host::Role::embedded));
    print_items(items, json, {"NAME", "KIND", "VERSION", "IN USE", "SUMMARY"}, plugin_row);
    return 0;
  }
};

}  // namespace

CommandEntry plugins_list_command() {
  return entry_for<PluginsListCommand>("plugins list", "List the bundled and the configured plugins");
}

}  // namespace sandmoat::cli
