#pragma once

#include <vector>

#include "host/config/config.hpp"

namespace sandmoat::cli {

/// The plugins that a configuration selects.
inline std::vector<core::LoadedPlugin> plugins_in_use(const host::Config& config) {
  std::vector<core::LoadedPlugin> plugins{config.runtime.plugin, config.store.plugin, config.egress.plugin};
  for (const auto& [name, harness] : config.harnesses) plugins.push_back(harness.plugin);
  for (const auto& [route, service] : config.services) plugins.push_back(service.plugin);
  return plugins;
}

}  // namespace sandmoat::cli
