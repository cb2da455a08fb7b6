#pragma once

#include "cli/options.hpp"
#include "core/json.hpp"

/// Request bodies from flags. A wrong value is reported by the name of its flag, before anything starts.
namespace sandmoat::cli {

Json create_request(const RunSettings& settings);
Json update_request(const ChangeableSettings& settings);
Json process_request(const ProcessOptions& options, const std::vector<std::string>& argv,
                     const std::optional<std::string>& timeout = {});

/// The value of `flag`, if it was given. Throws unless a drain can have that timeout.
std::optional<Duration> read_drain_timeout(const std::string& flag, const std::optional<std::string>& text);

/// A duration means that long ago. Any other text is left for the server to read as a time.
std::optional<std::string> as_time(const std::optional<std::string>& text);

}  // namespace sandmoat::cli
