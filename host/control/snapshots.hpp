#pragma once

#include "host/control/caller.hpp"
#include "host/control/sandbox_handle.hpp"
#include "host/kept/snapshots.hpp"

namespace sandmoat::host {

struct ControlParts;
class Control;

/// What a caller says about a new snapshot.
struct SnapshotRequest {
  std::string name;  ///< Empty for none.
  std::optional<Duration> expires_in;
};

/// A snapshot that the caller may use. Only `Control` makes one.
class SnapshotHandle {
 public:
  [[nodiscard]] const Snapshot& get() const { return snapshot_; }
  [[nodiscard]] std::unique_ptr<Reader> as_tar(const std::stop_token& stop) const;
  void remove() const;

 private:
  friend Control;
  SnapshotHandle(ControlParts& parts, Caller caller, Snapshot snapshot)
      : parts_(parts), caller_(std::move(caller)), snapshot_(std::move(snapshot)) {}

  ControlParts& parts_;
  Caller caller_;
  Snapshot snapshot_;
};

/// Saves the files of a run that goes on. It blocks for as long as that takes, and so do the run's processes.
Snapshot save_snapshot(const ReadableSandbox& sandbox, const SnapshotRequest& request, const std::stop_token& stop);

}  // namespace sandmoat::host
