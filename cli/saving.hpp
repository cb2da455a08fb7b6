#pragma once

#include "cli/client.hpp"

namespace sandmoat::cli {

/// Names what a snapshot lacks. Returns whether it is whole.
bool report_skipped(const Json& snapshot);

/// For a run that has ended: waits for the snapshot that it is to save, if any, and says how that went. Returns false
/// if something was not saved.
bool await_save(const Client& client, const Json& run);

}  // namespace sandmoat::cli
