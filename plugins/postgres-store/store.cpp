#include "sql/store.hpp"

#include "database.hpp"

namespace sandmoat::postgres {
namespace {

std::unique_ptr<Plugin> open_store(Host& host, const Settings& settings) {
  const Duration lease(settings.get<std::int64_t>("lease").value_or(10'000));
  if (lease < std::chrono::seconds(1) || lease > std::chrono::minutes(10)) {
    throw Error(code::invalid, "`plugin.postgres-store.lease` must be from 1s to 10m");
  }
  const Duration timeout = sql::timeout_in(settings, "postgres-store");
  RotatingSecret url = settings.secret("url").value_or(RotatingSecret());
  return std::make_unique<sql::SqlStore>(std::make_unique<PostgresDatabase>(std::move(url), timeout, lease, host));
}

constexpr std::array settings{
    Setting{"url", SettingType::rotating_secret, "Such as postgresql://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full",
            true},
    Setting{"lease", SettingType::duration, "How long a silent host counts as alive. Default: 10s."},
    sql::timeout_setting,
};

}  // namespace
}  // namespace sandmoat::postgres

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Store::kind,
    .name = "postgres-store",
    .version = SANDMOAT_VERSION,
    .summary = "Runs, events, epochs and projects in PostgreSQL",
    .settings = sandmoat::postgres::settings,
    .create = sandmoat::postgres::open_store,
};
