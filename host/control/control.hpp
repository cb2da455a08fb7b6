#pragma once

#include "core/admission.hpp"
#include "core/pool.hpp"
#include "host/control/project_handle.hpp"
#include "host/control/refusals.hpp"
#include "host/control/run_handle.hpp"
#include "host/control/snapshots.hpp"

/// What a caller can do, whichever API it speaks. A front end parses a request, calls this layer, and presents the
/// result. The calls may block briefly, so it makes them on a `Lane`. One that may wait for long is a `Task`.
namespace sandmoat::host {

/// Which runs to list, beyond what a store can search by.
struct RunFilter {
  bool failed = false;
  std::optional<Time> since;  ///< Of their creation.
};

/// The way in. It checks the caller's project before it gives out a handle, and only a handle leads further.
/// What is another project's looks like what does not exist.
class Control {
 public:
  explicit Control(ControlParts& parts) : parts_(parts) {}

  [[nodiscard]] RunHandle run(const Caller& caller, const std::string& id) const;
  [[nodiscard]] ProjectHandle project(const Caller& caller, const std::string& id) const;
  /// By its id, or by its name in `project`. With an id, the project may be left out.
  [[nodiscard]] SnapshotHandle snapshot(const Caller& caller, const std::string& project,
                                        const std::string& id_or_name) const;
  /// Throws `forbidden` unless the caller is an administrator.
  [[nodiscard]] Administration administration(const Caller& caller) const;

  /// Admits and stores the run, which then starts in the background. A request with the `id` of an earlier one gives
  /// that one's run. Its `from` may name the snapshot in either way.
  [[nodiscard]] std::pair<RunHandle, core::Run> create_run(const Caller& caller, core::RunRequest request) const;

  // In these three, a query without a project is for all that the caller sees. Events have one cursor, so a caller who
  // sees several projects, but not all, must name one for those.
  [[nodiscard]] Page<core::Run> runs(const Caller& caller, RunQuery query, const RunFilter& filter = {}) const;
  [[nodiscard]] EventFeed events(const Caller& caller, EventQuery query) const;
  [[nodiscard]] Page<Snapshot> snapshots(const Caller& caller, KeptQuery query) const;

  [[nodiscard]] Page<core::Project> projects(const Caller& caller, const PageRequest& page) const;
  [[nodiscard]] Page<core::Pool::Status> pools(const Caller& caller, const PageRequest& page) const;

  /// How many of this host's runs and pooled sandboxes are in each state, for its metrics. It does not block.
  [[nodiscard]] std::map<core::State, std::int64_t> census(const Caller& caller) const;

  /// A front end passes on each error that it answers a caller with. A refusal becomes an event. It does not block.
  void note_failure(const Caller& caller, const CallFacts& call, const Error& error) const;

  /// Whether this host refuses new runs. It does not block.
  [[nodiscard]] bool is_draining() const;
  /// The other replicas that calls can be passed to.
  [[nodiscard]] std::vector<Driver> peers() const;

  /// Whose share of the host a call about this run takes. Empty unless this host drives it. It does not block.
  [[nodiscard]] std::string project_of_driven(const std::string& run) const;

 private:
  ControlParts& parts_;
};

}  // namespace sandmoat::host
