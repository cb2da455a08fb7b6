#pragma once

#include "host/rest/call.hpp"

namespace sandmoat::host {

/// The name in the certificate that a replica shows to the others.
std::string peer_name(const std::string& host);

/// The answer of the replica that drives the call's run. Empty if this one should answer. With `wait`, it first lets a
/// takeover finish. `may_pass` is false for a call that has been passed on already.
Task<std::optional<Response>> ask_driver(const Call* call, bool wait, bool may_pass);

/// Passes the making of a run, which this replica has refused because it is draining, to one that takes it. If none
/// does, or without `may_pass`, the answer is the refusal. The call's body must have been read.
Task<Response> make_run_elsewhere(const Call* call, bool may_pass);

}  // namespace sandmoat::host
