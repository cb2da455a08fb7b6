#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/digest.hpp>
#include <sandmoat/grants.hpp>

#include "paths.hpp"
#include "requests.hpp"
#include "storage/bucket_settings.hpp"

namespace sandmoat::drive {
namespace {

constexpr std::size_t max_idle_volumes = 64;

Environment rclone_variables(const ServiceGrant& grant, const std::string& url) {
  // Each drive is a remote of its own name.
  std::string remote = "RCLONE_CONFIG_";
  for (const unsigned char c : service_name(grant.route)) remote += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  // WebDAV cannot set a file's time, so rclone would compare sizes alone, and skip a change that kept the size.
  return {{"RCLONE_CONFIG", "/dev/null"},
          {remote + "_TYPE", "webdav"},
          {remote + "_URL", url + "/"},
          {"RCLONE_IGNORE_TIMES", "TRUE"}};
}

class Drive : public Service {
 public:
  Drive(Host& host, const Settings& settings)
      : host_(host),
        bucket_(storage::read_bucket(settings, "plugin.drive", host.matcher())),
        folder_(settings.get<std::string>("folder").value_or(host.state_dir() + "/drive")),
        bounds_{settings.get<std::int64_t>("quota").value_or(10 * GiB),
                settings.get<std::int64_t>("max_files").value_or(1'000'000)},
        index_room_(settings.get<std::int64_t>("index_text").value_or(256 * MiB)) {
    if (bounds_.entries < 1) throw Error(code::invalid, "`plugin.drive.max_files` must be at least 1");
  }

  [[nodiscard]] GrantDeclaration declare_grant() const override {
    const GrantParameter access{.name = "access", .type = GrantParameter::Type::level, .levels = {"read", "write"}};
    const GrantParameter prefix{
        .name = "prefix", .type = GrantParameter::Type::folder, .help = "Leave it out for the whole drive."};
    return {.parameters = {access, prefix}, .has_quota = true, .variables = rclone_variables};
  }

  void start(HttpClient& client) override {
    storage_ =
        bucket_ ? storage::bucket_storage(*bucket_, client, host_, index_folder()) : storage::folder_storage(folder_);
  }

  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    return answer(call, request, volume_of(call.project), {call.quota.value_or(bounds_.bytes), bounds_.entries});
  }

  bool holds_data(const std::string& project) override {
    const std::string root = project + "/files";
    bool any = false;
    storage_->walk(root, [&](const Entry& entry) { any = any || entry.path != root; });
    return any;
  }

 private:
  [[nodiscard]] std::string index_folder() const { return host_.state_dir() + "/drive-index"; }

  std::shared_ptr<Volume> volume_of(const std::string& project) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = volumes_.find(project); known != volumes_.end()) return known->second;
    if (volumes_.size() >= max_idle_volumes)
      std::erase_if(volumes_, [](const auto& one) { return one.second.use_count() == 1; });
    if (::mkdir(index_folder().c_str(), 0700) < 0 && errno != EEXIST) stored(-1, index_folder());
    const std::string place = sha256_hex(storage_->location()).substr(0, 12);
    const std::string stem = index_folder() + "/" + project + "." + place;
    // An index of the earlier format would keep the text of files that are deleted from now on.
    for (const char* part : {"", "-wal", "-shm", ".lock"}) std::filesystem::remove(stem + ".1.db" + part);
    return volumes_[project] = std::make_shared<Volume>(host_, *storage_, project, stem + ".2.db", index_room_);
  }

  Host& host_;
  std::optional<storage::Bucket> bucket_;
  std::string folder_;
  Bounds bounds_;
  std::int64_t index_room_;
  std::unique_ptr<Storage> storage_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Volume>> volumes_;
};

constexpr auto settings = storage::with_bucket_settings(
    Setting{"folder", SettingType::path, "Where the files are. Default: `drive` in the state folder."},
    Setting{"quota", SettingType::size, "For each project that has no `quota.drive`. Default: 10GiB."},
    Setting{"max_files", SettingType::integer, "Files and folders, for each project. Default: 1000000."},
    Setting{"index_text", SettingType::size, "How much of a project's text can be searched. Default: 256MiB."});
constexpr std::array capabilities{"drive"};

}  // namespace
}  // namespace sandmoat::drive

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Service::kind,
    .name = "drive",
    .version = SANDMOAT_VERSION,
    .summary = "A project's lasting files, in a folder or an S3 bucket, with search",
    .settings = sandmoat::drive::settings,
    .capabilities = sandmoat::drive::capabilities,
    .create = sandmoat::construct<sandmoat::drive::Drive>,
};
