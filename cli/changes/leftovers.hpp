#pragma once

#include "cli/copy.hpp"

namespace sandmoat::cli {

/// Does `look`, which names what a run leaves behind. A failure is only reported, and not even that if the sandbox is
/// gone, since the run's end says so.
void if_still_readable(const std::function<void()>& look);

/// Names what a run left in `out`, for a command that has no `--out`.
void name_artifacts(const Client& client, const std::string& run, const std::stop_token& stop);

/// Names what a run left in the workspace beside its inputs, which no result holds.
void name_files_beside(const Client& client, const std::string& run, const std::vector<Input>& inputs,
                       const std::stop_token& stop);

}  // namespace sandmoat::cli
