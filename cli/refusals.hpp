#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// What the gateway refused the run after the event `seen`, which moves on, and what would change that.
std::vector<std::string> describe_refusals(const Client& client, const std::string& run, std::int64_t& seen);

}  // namespace sandmoat::cli
