#pragma once

#include "storage/storage.hpp"

namespace sandmoat::host {

/// Folders and S3 buckets, as the table `[storage]` of the configuration names them.
struct StorageModule {
  static constexpr const char* file = "storage.so";
  static constexpr const char* symbol = "sandmoat_storage";

  const char* version;
  /// Throws unless `open` could use these.
  void (*check)(const Settings& settings, const Matcher& matcher);
  std::unique_ptr<storage::Storage> (*open)(const Settings& settings, HttpClient& client, Host& host);
};

}  // namespace sandmoat::host
