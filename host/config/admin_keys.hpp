#pragma once

#include <functional>
#include <string>
#include <vector>

#include "host/input/field.hpp"

namespace sandmoat::host {

struct AdminKey {
  std::string secret;  ///< Empty for one that cannot be used now.
  std::string actor;   ///< Its name in the audit trail.
};

/// Reads SANDMOAT_ADMIN_KEY and `server.admin_keys`. With `on_unusable`, a key whose value is of no use is passed to
/// that, and is then empty.
std::vector<AdminKey> read_admin_keys(const Field& list,
                                      const std::function<void(std::size_t index, const Error&)>& on_unusable = {});

}  // namespace sandmoat::host
