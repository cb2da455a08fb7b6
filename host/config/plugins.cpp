#include "host/config/plugins.hpp"

#include <algorithm>
#include <filesystem>

#include "host/config/gateway.hpp"
#include "host/input/text.hpp"
#include "host/install/install.hpp"

namespace sandmoat::host {
namespace {

constexpr std::int64_t largest = std::int64_t{1} << 52U;

core::PluginChoice read_choice(const Field& choice) {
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

Settings::Value read_value(const Field& field, SettingType type) {
  switch (type) {
    case SettingType::boolean:
      return field.required(field.boolean());
    case SettingType::integer:
      return field.required(field.integer(-largest, largest));
    case SettingType::text:
      return field.required(field.text());
    case SettingType::path:
      return field.required(field.path());
    case SettingType::size:
      return field.required(field.size(0, largest));
    case SettingType::duration:
      return field.required(field.duration(Duration(0), std::chrono::days(3650))).count();
    case SettingType::secret:
      return field.required(field.secret());
    case SettingType::texts:
      return field.texts(1000);
    case SettingType::url:
      break;
  }
  return read_url(field);
}

void check_keys(const Field& table, const Descriptor& plugin) {
  std::vector<std::string_view> names;
  for (const Setting& setting : plugin.settings) names.emplace_back(setting.name);
  table.only(names);
}

}  // namespace

ConfiguredPlugin PluginReader::read(const Field& choice, const std::string& fallback, std::string_view kind) {
  const core::PluginChoice source = choice ? read_choice(choice) : core::PluginChoice{fallback};
  ConfiguredPlugin result;
  try {
    result.plugin = catalogue().load(source, kind);
  } catch (const Error& error) {
    if (!choice) throw;
    choice.fail(std::string("cannot be used: ") + error.what());
  }
  used_.insert(result.plugin.name());
  const Field table = tables_[result.plugin.name()];
  check_keys(table, *result.plugin.descriptor);
  for (const Setting& setting : result.plugin.descriptor->settings) {
    const Field field = table[setting.name];
    if (!field && setting.required) field.fail(std::string("is required: ") + setting.help);
    if (field) result.settings.values[setting.name] = read_value(field, setting.type);
  }
  return result;
}

void PluginReader::check_other_tables() const {
  for (const Field& table : tables_.members(100)) {
    if (used_.contains(table.key())) continue;
    std::vector<std::string> known = catalogue().bundled();
    if (std::ranges::find(known, table.key()) == known.end()) {
      known.insert(known.end(), used_.begin(), used_.end());
      const std::vector<std::string_view> names(known.begin(), known.end());
      table.fail("is not the name of a plugin; the nearest is `" + nearest(table.key(), names) + "`");
    }
    check_keys(table, *catalogue().load({table.key()}, "").descriptor);
  }
}

const std::string& helper_dir() {
  static const std::string folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "sandmoat";
  return folder;
}

}  // namespace sandmoat::host
