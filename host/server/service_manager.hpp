#pragma once

namespace sandmoat::host {

/// Tells systemd that the server takes calls, so that `systemctl start` returns only then. It does nothing unless the
/// process is a service of `Type=notify`.
void announce_ready_to_systemd();

}  // namespace sandmoat::host
