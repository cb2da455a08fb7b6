#pragma once

#include "core/journal.hpp"

/// An orphan is a command, turn or approval whose host died before it recorded an end. These functions read a run's
/// events, and record the ends that are missing. Each may be repeated.
namespace sandmoat::host {

/// Denies the approvals, and completes each turn as interrupted, with its text so far.
void close_orphaned_turns(RunStore& store, core::Journal& journal, const core::Run& run);

/// Only for a run whose sandbox is gone. In any other, the commands go on.
void close_orphaned_commands(RunStore& store, core::Journal& journal, const core::Run& run);

}  // namespace sandmoat::host
