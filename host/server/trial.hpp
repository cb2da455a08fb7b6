#pragma once

#include "host/config/config.hpp"

namespace sandmoat::host {

struct Trial {
  std::unique_ptr<Runtime> runtime;  ///< Null if it could not be made.
  std::vector<std::string> warnings;
};

/// Makes each plugin but the stores, without starting it, and adds what that finds to `errors`. Only the plugins know
/// whether their settings make sense.
Trial try_plugins(Config& config, Host& plugin_host, std::vector<std::string>& errors);

}  // namespace sandmoat::host
