#pragma once

#include "host/config/config.hpp"

/// Comparing two readings of the configuration. Each result is a list of keys.
namespace sandmoat::host {

/// Where the two differ in what a reload does not take up.
std::vector<std::string> needing_restart(const Config& started, const Config& fresh);

/// Where the two are written differently in what a reload does take up.
std::vector<std::string> taken_up(const Config& before, const Config& fresh);

}  // namespace sandmoat::host
