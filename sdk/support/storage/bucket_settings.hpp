#pragma once

#include <array>

#include "storage.hpp"

namespace sandmoat::storage {

/// The keys of a table that keeps files in `folder` or else in a bucket, followed by `others`.
constexpr auto with_bucket_settings(const Setting& folder, const auto&... others) {
  return std::array{
      folder,
      Setting{"bucket", SettingType::text, "An S3 bucket, in place of the folder."},
      Setting{"endpoint", SettingType::url, "The S3 server. Default: Amazon's for the region."},
      Setting{"region", SettingType::text, "Default: us-east-1."},
      Setting{"prefix", SettingType::text, "A folder of the bucket that holds it all."},
      Setting{"access_key", SettingType::rotating_secret, "The id of the bucket's key."},
      Setting{"secret_key", SettingType::rotating_secret, "That key."},
      Setting{"session_token", SettingType::rotating_secret, "For a temporary key."},
      others...,
  };
}

/// Empty if the settings name no bucket. `table` is their table's name, for errors.
std::optional<Bucket> read_bucket(const Settings& settings, const std::string& table, const Matcher& matcher);

}  // namespace sandmoat::storage
