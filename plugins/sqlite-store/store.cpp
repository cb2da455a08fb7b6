#include <array>

#include <sandmoat/store.hpp>

#include "common/migrations.hpp"
#include "common/run_store.hpp"
#include "database.hpp"

namespace sandmoat::sqlite {
namespace {

class SqliteStore : public Store {
 public:
  SqliteStore(Host& host, const Settings& settings)
      : database_(settings.get<std::string>("path").value_or(host.state_dir() + "/sandmoat.db"),
                  settings.get<bool>("sync").value_or(false)),
        migrations_(sql::schema(database_)) {
    sql::migrate(database_, migrations_);
  }

  RunStore& runs() override { return runs_; }
  void check() override {
    database_.read([&](sql::Connection& connection) { sql::require_readable(connection, std::ssize(migrations_)); });
  }

 private:
  SqliteDatabase database_;
  std::vector<sql::Migration> migrations_;
  sql::SqlRunStore runs_{database_};
};

constexpr std::array settings{
    Setting{"path", SettingType::path, "The database file. Default: sandmoat.db in the state folder."},
    Setting{"sync", SettingType::boolean, "Wait for the disk at each write, to survive a power cut. Default: false."},
};

}  // namespace
}  // namespace sandmoat::sqlite

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Store::kind,
    .name = "sqlite-store",
    .version = SANDMOAT_VERSION,
    .summary = "Runs and events in a SQLite file",
    .settings = sandmoat::sqlite::settings,
    .create = sandmoat::construct<sandmoat::sqlite::SqliteStore>,
};
