#pragma once

#include <sandmoat/fd.hpp>

#include "guest/async.hpp"
#include "guest/process.hpp"

namespace sandmoat::guest {

/// Answers the host's requests on one connection until it closes.
Task<> serve_connection(Descriptor socket, Processes* processes, int workspace_folder);

}  // namespace sandmoat::guest
