#pragma once

#include <functional>
#include <memory>

#include "host/pki/identity.hpp"
#include "host/sandbox/guest_client.hpp"
#include "sdk/conformance/suite.hpp"

namespace sandmoat::cli {

using SidecarOpener = std::function<std::unique_ptr<host::GuestClient>(const std::string& sandbox)>;

/// A server's own broker, for `plugins check`. Its epochs are in a SQLite store in the host's state folder, so that the
/// configured store is left alone. The arguments must outlive it.
std::unique_ptr<conformance::Broker> make_check_broker(Host& host, Runtime& runtime, host::Authority& authority,
                                                       SidecarOpener open_sidecar);

}  // namespace sandmoat::cli
