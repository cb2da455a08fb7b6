#pragma once

#include "protocol/wire/protocol.hpp"

namespace sandmoat::guest {

/// Blocks for up to a few seconds, which is safe since it comes before there is any process to look after.
wire::Reach probe(const wire::Probe& request);

}  // namespace sandmoat::guest
