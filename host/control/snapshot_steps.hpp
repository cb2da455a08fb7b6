#pragma once

#include "host/control/snapshots.hpp"
#include "host/sandbox/guest_client.hpp"

/// What the calls about snapshots share with the start and the end of a run.
namespace sandmoat::host {

Error no_such_snapshot(const std::string& project, const std::string& id_or_name);

/// A snapshot that is yet to be written.
Snapshot snapshot_for(const std::string& project, const SnapshotRequest& request, Time now);
Snapshots::Announce announced_by(const std::string& actor);

Snapshot save_files(const Snapshots& snapshots, GuestClient& guest, const core::Run& run, Snapshot wanted,
                    const std::string& actor, const std::stop_token& stop);
/// A `remote` sandbox that passes its `disk` is ended, so there the size is checked first.
void restore_files(const Snapshots& snapshots, GuestClient& guest, const core::Run& run, bool remote,
                   const std::stop_token& stop);

}  // namespace sandmoat::host
