#pragma once

#include "core/runs.hpp"
#include "core/services.hpp"
#include "host/async/memory_budget.hpp"
#include "host/control/event_hub.hpp"
#include "host/control/policies.hpp"
#include "host/control/refusals.hpp"
#include "host/control/workloads.hpp"
#include "host/kept/snapshots.hpp"

namespace sandmoat::host {

/// What the calls of this folder work with. host/server fills it in. A front end never sees it, and so has no way to
/// a run or a sandbox but through a handle.
struct ControlParts {
  std::string host_id;
  Host& host;
  Store& store;
  const core::CurrentPolicy& policy;
  core::Runs& runs;
  core::Projects& projects;
  core::Pool& pool;
  core::Journal& journal;
  const core::Services& services;
  Workloads& workloads;
  Kept& kept;
  EventHub& hub;
  Workers& workers;
  const Policies& policies;
  /// What a sandbox has used until now.
  std::function<std::optional<Usage>(const std::string& sandbox)> usage;
  /// Told how long a caller waited for a run to start.
  std::function<void(const core::Run& run, double seconds)> observe_start;
  /// For output and events that are kept until a caller has read them.
  MemoryBudget answers{256 * MiB};
  Refusals refusals{host, journal, workers};

  [[nodiscard]] Snapshots snapshots() const { return {kept, policy}; }
};

/// What a `ReadableSandbox` stands for.
struct Inside {
  ControlParts& parts;
  std::string actor;
  core::Run run;
  std::shared_ptr<Workload> workload;
  ScopeGuard in_use;                ///< Keeps the run from being idle, unless the caller is a viewer.
  std::optional<Error> only_reads;  ///< For a viewer, the refusal of anything more.

  void require_to_work() const {
    if (only_reads) throw Error(*only_reads);
  }

  [[nodiscard]] GuestClient& guest() const { return *workload->guest; }
  [[nodiscard]] Commands& commands() const { return *workload->commands; }
  [[nodiscard]] Turns& turns() const { return *workload->turns; }

  /// For what is about to be done, which must not be if this throws.
  void record_before(const WorkEvent& event) const { parts.journal.append(run.project, run.id, note_of(event, actor)); }
  /// For what must not wait for the store. It is stored later if need be.
  void record_after(const WorkEvent& event) const { parts.runs.try_record(run.id, note_of(event, actor)); }
};

/// The run, with what it has used until now. The figures in the store may be some seconds old.
core::Run with_usage(const ControlParts& parts, core::Run run);

}  // namespace sandmoat::host
