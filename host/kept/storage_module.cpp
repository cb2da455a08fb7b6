#include "host/kept/storage_module.hpp"

#include "storage/bucket_settings.hpp"

namespace sandmoat::host {
namespace {

void check_storage(const Settings& settings, const Matcher& matcher) {
  storage::read_bucket(settings, "storage", matcher);
}

std::unique_ptr<storage::Storage> open_storage(const Settings& settings, HttpClient& client, Host& host) {
  if (auto bucket = storage::read_bucket(settings, "storage", host.matcher())) {
    return storage::bucket_storage(std::move(*bucket), client, host, host.state_dir());
  }
  return storage::folder_storage(settings.get<std::string>("folder").value_or(host.state_dir() + "/kept"));
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const StorageModule sandmoat_storage{.version = SANDMOAT_VERSION, .check = check_storage, .open = open_storage};

}  // namespace sandmoat::host
