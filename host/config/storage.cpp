#include "host/config/storage.hpp"

#include "core/rules.hpp"
#include "host/config/plugin_settings.hpp"
#include "host/input/shapes.hpp"
#include "host/install/install.hpp"
#include "host/kept/storage_module.hpp"
#include "storage/bucket_settings.hpp"

namespace sandmoat::host {

void read_storage(const Field& table, const Field& runs, Config& config) {
  static constexpr auto declared = storage::with_bucket_settings(Setting{"folder", SettingType::path, ""});
  check_setting_keys(table, declared, {"enabled", "quota", "keep_replaced"});
  core::StoragePolicy& policy = config.policy.storage;
  policy.quota = table["quota"].size(0, largest_size).value_or(policy.quota);
  policy.keep_replaced =
      table["keep_replaced"].duration(Duration(0), std::chrono::days(36500)).value_or(policy.keep_replaced);
  policy.keep_output = runs["keep_output"].size(0, 2 * MiB).value_or(policy.keep_output);
  policy.keep_artifacts =
      runs["keep_artifacts"].duration(Duration(0), std::chrono::days(3650)).value_or(policy.keep_artifacts);
  if (!table["enabled"].boolean().value_or(true)) return;
  const Settings& settings = config.storage.emplace(read_settings(table, declared));
  try {
    if (!settings.values.empty() && !table.is_skipped()) load_module<StorageModule>().check(settings, core::matcher());
  } catch (const Error& error) {
    throw FieldError(error, table.key());
  }
}

}  // namespace sandmoat::host
