#include "sql/store.hpp"

#include <array>
#include <filesystem>

#include <sandmoat/store.hpp>

#include "database.hpp"

namespace sandmoat::sqlite {
namespace {

std::unique_ptr<Plugin> open_store(Host& host, const Settings& settings) {
  const std::string path = settings.get<std::string>("path").value_or(host.state_dir() + "/sandmoat.db");
  const std::string folder = std::filesystem::path(path).parent_path();
  if (std::error_code other; settings.get<std::string>("path") && !std::filesystem::exists(folder, other) && !other) {
    throw Error(code::invalid, "`plugin.sqlite-store.path` is in the folder " + folder + ", which does not exist");
  }
  return std::make_unique<sql::SqlStore>(std::make_unique<SqliteDatabase>(
      path, settings.get<bool>("sync").value_or(false), sql::timeout_in(settings, "sqlite-store")));
}

constexpr std::array settings{
    Setting{"path", SettingType::path, "The database file. Default: sandmoat.db in the state folder."},
    Setting{"sync", SettingType::boolean, "Wait for the disk at each write, to survive a power cut. Default: false."},
    sql::timeout_setting,
};

}  // namespace
}  // namespace sandmoat::sqlite

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Store::kind,
    .name = "sqlite-store",
    .version = SANDMOAT_VERSION,
    .summary = "Runs, events, epochs and projects in a SQLite file",
    .settings = sandmoat::sqlite::settings,
    .create = sandmoat::sqlite::open_store,
};
