#pragma once

#include "host/config/config.hpp"

namespace sandmoat::host {

struct SecretFault {
  std::string key;  ///< That of the secret, or of a table that holds it.
  std::string text;
};

/// Gives `config` the values that its secrets have now, and leaves the rest as it is. A grant or an admin key with no
/// usable value is withdrawn, while the server keeps its last certificate. Returns those faults.
std::vector<SecretFault> take_current_secrets(Config& config, Role role);

}  // namespace sandmoat::host
