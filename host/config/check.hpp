#pragma once

#include "host/config/config.hpp"

/// Finding all that is wrong with a configuration, and not only the first thing.
namespace sandmoat::host {

struct CheckedConfig {
  std::vector<std::string> errors;  ///< At most 100.
  /// With errors, it lacks the keys that are at fault, and is good only for finding more. Empty if even so it could not
  /// be read.
  std::optional<Config> config;
};

/// Reads a server's configuration. `secrets` is as in `EarlierReading`.
CheckedConfig check_config(const Overrides& overrides, const std::shared_ptr<Secrets>& secrets = nullptr);

/// Warns of each of `names` that is not a declared project. They stand at `key`.
void warn_of_projects(const std::string& key, const std::vector<std::string>& names, const core::Policy& policy,
                      std::vector<std::string>& warnings);

/// What is valid, but probably a mistake: a table that nothing uses, or a name that nothing defines.
std::vector<std::string> warnings_about(const Config& config);

}  // namespace sandmoat::host
