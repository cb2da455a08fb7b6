#pragma once

namespace sandmoat::host {

/// The Public Suffix List, from libpsl.
struct SuffixModule {
  static constexpr const char* file = "suffixes.so";
  static constexpr const char* symbol = "sandmoat_suffixes";

  const char* version;
  /// Whether strangers can have the names below this one, as with `com` and `github.io`.
  bool (*is_public)(const char* name);
};

}  // namespace sandmoat::host
