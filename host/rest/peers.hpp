#pragma once

#include "host/rest/call.hpp"

namespace sandmoat::host {

/// The name in the certificate that a host shows its peers. It is that host's alone, so a call for a dead host is not
/// sent to the next one at its address.
std::string peer_name(const std::string& host);

/// Gets a call to the host that drives its run. Returns that host's answer, or nothing if this host is to answer.
/// With `wait`, it waits while a dead host's run is being taken over. Only with `may_pass` does it ask another host.
std::optional<HttpResponse> reach_driver(const Call& call, bool wait, bool may_pass);

}  // namespace sandmoat::host
