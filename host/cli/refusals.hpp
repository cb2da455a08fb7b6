#pragma once

#include "host/cli/client.hpp"

namespace sandmoat::host::cli {

/// Says on stderr what the gateway refused the run, and what would change that.
void report_refusals(const Client& client, const std::string& run);

}  // namespace sandmoat::host::cli
