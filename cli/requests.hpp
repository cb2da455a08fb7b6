#pragma once

#include "cli/options.hpp"
#include "core/json.hpp"

/// Request bodies from flags. A wrong value is reported by the name of its flag, before anything starts.
namespace sandmoat::host::cli {

Json create_request(const Options& options);
Json update_request(const Options& options);
Json process_request(const Options& options, const std::vector<std::string>& argv);

}  // namespace sandmoat::host::cli
