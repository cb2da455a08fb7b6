#pragma once

#include <sandmoat/descriptors.hpp>

#include "guest/async.hpp"
#include "guest/direct.hpp"
#include "guest/processes.hpp"
#include "guest/relay.hpp"

namespace sandmoat::guest {

struct Services {
  Processes& processes;
  Relay& relay;
  DirectNetwork& direct;
  int workspace_folder;
};

/// Answers the host's requests on one connection until it closes.
Task<> serve_connection(Descriptor socket, Services services);

}  // namespace sandmoat::guest
