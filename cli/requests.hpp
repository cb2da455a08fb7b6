#pragma once

#include "cli/options.hpp"
#include "core/json.hpp"

/// Request bodies from flags. A wrong value is reported by the name of its flag, before anything starts.
namespace sandmoat::cli {

Json create_request(const RunSettings& settings);
Json update_request(const ChangeableSettings& settings);
Json process_request(const ProcessOptions& options, const std::vector<std::string>& argv,
                     const std::optional<std::string>& timeout = {});

}  // namespace sandmoat::cli
