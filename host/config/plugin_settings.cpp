#include "host/config/plugin_settings.hpp"

#include "host/config/gateway.hpp"

// NOLINTBEGIN(misc-no-recursion): each call goes one table deeper into a document, and `max_nesting` bounds that.
namespace sandmoat::host {
namespace {

constexpr std::int64_t largest_setting = std::int64_t{1} << 52U;
constexpr std::size_t longest_setting_list = 1000;

// Adds the tables' keys to `settings`, and returns how many tables there are.
std::int64_t read_tables(const std::vector<Field>& tables, const Setting& setting, Settings& settings) {
  for (std::size_t index = 0; index < tables.size(); ++index) {
    check_setting_keys(tables[index], setting.members, {});
    const std::string prefix = std::string(setting.name) + "." + std::to_string(index) + ".";
    const Settings inner = read_settings(tables[index], setting.members);
    for (const auto& [key, value] : inner.values) settings.values[prefix + key] = value;
    for (const auto& [key, secret] : inner.secrets) settings.secrets[prefix + key] = secret;
  }
  return std::ssize(tables);
}

Settings::Value read_value(const Field& field, const Setting& setting, Settings& settings) {
  switch (setting.type) {
    case SettingType::boolean:
      return field.required(field.boolean());
    case SettingType::integer:
      return field.required(field.integer(-largest_setting, largest_setting));
    case SettingType::text:
      return field.required(field.text());
    case SettingType::path:
      return field.required(field.path());
    case SettingType::size:
      return field.required(field.size(0, largest_setting));
    case SettingType::duration:
      return field.required(field.duration(Duration(0), std::chrono::days(3650))).count();
    case SettingType::secret:
      return field.required(field.secret());
    case SettingType::rotating_secret:
      return (settings.secrets[setting.name] = field.open_secret(field.secret_reference(), Following::yes)).value();
    case SettingType::texts:
      return field.texts(longest_setting_list);
    case SettingType::table:
      return read_tables({field}, setting, settings);
    case SettingType::tables:
      return read_tables(field.items(longest_setting_list), setting, settings);
    case SettingType::url:
      break;
  }
  return read_url(field);
}

}  // namespace

void check_setting_keys(const Field& table, std::span<const Setting> declared, std::vector<std::string_view> others) {
  for (const Setting& setting : declared) others.emplace_back(setting.name);
  table.only(others);
}

Settings read_settings(const Field& table, std::span<const Setting> declared, const Field& preset) {
  Settings settings;
  for (const Setting& setting : declared) {
    const Field field = table[setting.name] || !preset[setting.name] ? table[setting.name] : preset[setting.name];
    if (!field && setting.required && !field.is_skipped()) field.fail(std::string("is required: ") + setting.help);
    if (field) settings.values[setting.name] = read_value(field, setting, settings);
  }
  return settings;
}

}  // namespace sandmoat::host
// NOLINTEND(misc-no-recursion)
