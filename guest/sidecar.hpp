#pragma once

#include <string>

namespace sandmoat::guest {

struct SidecarOptions {
  std::string sandbox;
  std::string folder;    ///< Holds `token`, `ca.pem`, and `bootstrap`, which is empty or missing in a pooled sandbox.
  std::string broker;    ///< Its address and port.
  int host_socket = -1;  ///< Through which the host sends a connection, with the bootstrap value of a pooled sandbox.
  int release = -1;      ///< Gets a byte once the sandbox is attested.
};

/// Proves the sandbox's identity once, and then renews its lease.  Throws if it is refused.
void run_sidecar(const SidecarOptions& options);

}  // namespace sandmoat::guest
