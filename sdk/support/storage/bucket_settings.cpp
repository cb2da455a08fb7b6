#include "bucket_settings.hpp"

#include <algorithm>

#include "paths.hpp"

namespace sandmoat::storage {

std::optional<Bucket> read_bucket(const Settings& settings, const std::string& table, const Matcher& matcher) {
  const auto bad_setting = [&](const std::string& name, const std::string& problem) {
    return Error(code::invalid, "`" + table + "." + name + "` " + problem);
  };
  if (!settings.values.contains("bucket")) {
    for (const char* name : {"endpoint", "region", "prefix", "access_key", "secret_key", "session_token"}) {
      if (settings.values.contains(name)) throw bad_setting(name, "needs `bucket`");
    }
    return std::nullopt;
  }
  if (settings.values.contains("folder")) throw bad_setting("folder", "cannot go with `bucket`");
  const auto word = [&](const char* name, const char* usual) {
    if (usual == nullptr && !settings.values.contains(name)) throw bad_setting(name, "is required with `bucket`");
    std::string text = settings.get<std::string>(name).value_or(usual != nullptr ? usual : "");
    if (std::ranges::any_of(text, [](char c) { return c <= ' ' || c > '~'; })) {
      throw bad_setting(name, "must be printable ASCII, with no space");
    }
    return text;
  };
  const auto secret = [&](const char* name) {
    word(name, nullptr);
    return settings.secret(name).value_or(RotatingSecret());
  };
  word("session_token", "");
  Bucket bucket{{},
                word("bucket", nullptr),
                word("prefix", ""),
                word("region", "us-east-1"),
                secret("access_key"),
                secret("secret_key"),
                settings.secret("session_token")};
  if (bucket.prefix.ends_with('/')) bucket.prefix.pop_back();
  if (bucket.prefix.size() > 128 || !fault_in(bucket.prefix).empty()) {
    throw bad_setting("prefix", "must be a path of at most 128 bytes, such as sandmoat/files");
  }
  if (matcher.canonical_host(bucket.name + ".x") != bucket.name + ".x")
    throw bad_setting("bucket", "must be a bucket's name alone");
  // Amazon's certificate does not cover a bucket with a dot in its name.
  const bool named_host = !settings.values.contains("endpoint") && bucket.name.find('.') == std::string::npos;
  const std::string amazon = (named_host ? bucket.name + "." : "") + "s3." + bucket.region + ".amazonaws.com";
  bucket.server = settings.get<Url>("endpoint").value_or(Url{true, {amazon, 443}});
  if (!named_host) bucket.server.path += "/" + bucket.name;
  return bucket;
}

}  // namespace sandmoat::storage
