#pragma once

#include "core/admission.hpp"
#include "core/broker.hpp"
#include "core/events.hpp"
#include "core/pool.hpp"
#include "core/runs/stopper.hpp"

namespace sandmoat::core {

/// What a start needs and the run's record leaves out. Only the job that starts the run uses it.
struct StartPlan {
  std::shared_ptr<const Policy> policy;
  Project project;
  Environment env;
  std::string key;
  std::optional<Pool::Warm> warm;
  PendingPreparation preparation;  ///< Not valid if there is nothing to wait for.
  Prepared prepared;
  SandboxUse use = SandboxUse::run;
  Sandbox sandbox;
};

/// Takes a request to a ready run: out of the pool if a sandbox there passes the claim's checks, or else on demand.
class Starter {
 public:
  struct Parts {
    std::string host_id;
    Host& host;
    Runtime& runtime;
    Store& store;
    Journal& journal;
    Workloads& workloads;
    Executor& executor;
    const CurrentPolicy& policy;
    const Sandboxes& sandboxes;
    Projects& projects;
    Broker& broker;
    Pool& pool;
    RunTable& table;
    const RunWriter::Parts& writing;
    const Stopper& stopper;
  };
  explicit Starter(Parts parts) : parts_(std::move(parts)) {}

  struct Created {
    Run record;  ///< As it was first stored.
    DrivenRun::Ptr driven;
  };
  /// Admits the run and stores it. Its start is then due.
  [[nodiscard]] Created create(const RunRequest& request) const;
  /// The job that takes the run as far towards `ready` as it can go now. If that fails, the run gets an ending.
  void start(const DrivenRun::Ptr& driven) const;

 private:
  [[nodiscard]] StartPlan plan_for(const RunRequest& request) const;
  [[nodiscard]] std::optional<Pool::Warm> take_from_pool(const Run& record, const StartPlan& plan) const;
  void insert(const DrivenRun::Ptr& driven, const Run& record, const StartPlan& plan) const;
  void claim(const DrivenRun::Ptr& driven, StartPlan& plan, const Pool::Warm& warm) const;
  void reject_claim(const DrivenRun::Ptr& driven, StartPlan& plan, const ClaimRejected& rejection) const;
  [[nodiscard]] bool is_prepared(const DrivenRun::Ptr& driven, StartPlan& plan) const;
  void provision(const DrivenRun::Ptr& driven, StartPlan& plan) const;
  [[nodiscard]] std::string open_epoch(const DrivenRun::Ptr& driven) const;
  void confirm_identity(const DrivenRun::Ptr& driven, const StartPlan& plan, const std::string& bootstrap) const;
  void start_harness(const DrivenRun::Ptr& driven, const StartPlan& plan) const;

  Parts parts_;
};

}  // namespace sandmoat::core
