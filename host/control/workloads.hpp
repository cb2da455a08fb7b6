#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "host/control/commands.hpp"
#include "host/control/downloads.hpp"
#include "host/control/host_approvals.hpp"
#include "host/control/result_keeper.hpp"
#include "host/control/turns.hpp"
#include "host/kept/kept.hpp"
#include "host/pki/identity.hpp"

namespace sandmoat::host {

class Preparer;

/// A run that cannot reach any host needs no CAs, so its home folder starts empty.
bool may_reach_hosts(const core::Run& run);

/// What the host keeps for the inside of one sandbox.
struct Workload {
  std::unique_ptr<GuestClient> guest;
  std::shared_ptr<GuestKey> key = std::make_shared<GuestKey>();
  std::atomic<int> missed_pulses = 0;
  // While it waits for a run.
  Sandbox sandbox;
  std::vector<std::string> degraded;
  std::unique_ptr<HarnessSession> session;
  // Once it has one.
  std::unique_ptr<ResultKeeper> results;
  std::unique_ptr<Downloads> downloads;
  std::unique_ptr<Commands> commands;
  std::unique_ptr<Turns> turns;
  std::shared_ptr<HostApprovals> host_approvals;

  /// Stops its turns, and all that waits for a person's answer.
  void interrupt() const;
};

class Workloads : public core::Workloads {
 public:
  /// A guest that misses this many pulses in a row has stopped answering.
  static constexpr int pulses_per_timeout = 5;

  struct Parts {
    std::function<Fd(const std::string& sandbox, Container container, std::shared_ptr<GuestKey> key)> connect;
    Host& host;
    RunStore& store;
    const std::map<std::string, std::unique_ptr<Harness>>& harnesses;
    core::Runs& runs;
    core::Journal& journal;
    Workers& workers;
    const core::CurrentPolicy& policy;
    core::Projects& projects;
    EventHub& hub;
    Kept& kept;
    Preparer& preparer;
    Duration guest_timeout;
  };
  explicit Workloads(Parts parts) : parts_(std::move(parts)) {}

  core::PendingPreparation prepare(const std::string& template_name, const core::Template& base,
                                   bool for_pool) override;
  void warm(const Sandbox& sandbox, const core::Template& base, const core::Prepared& prepared,
            const std::vector<Model>& models, bool pooled, const std::stop_token& stop) override;
  void check(const std::string& sandbox, const std::stop_token& stop) override;
  void deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) override;
  Bound bind(const core::Run& run, const Environment& env, const std::string& key,
             const std::stop_token& stop) override;
  void restore(const core::Run& run, const std::stop_token& stop) override;
  std::string save(const core::Run& run) override;
  void attach(const core::Run& run) override;
  void resume(const core::Run& run) override;
  void close_orphans(const core::Run& run) override;
  void halt(const std::string& sandbox, bool readable) override;
  bool close_downloads(const core::Run& run) override;
  void keep_artifacts(const core::Run& run) override;
  void release(const std::string& sandbox) override;
  void leave(const std::string& sandbox) override;
  bool answers(const std::string& sandbox) override;
  std::optional<Usage> reported_usage(const std::string& sandbox) override;
  void refresh_usage(const std::string& sandbox) override;

  /// Null unless the sandbox has been warmed and not released.
  std::shared_ptr<Workload> find(const std::string& sandbox);
  /// Likewise.
  std::shared_ptr<GuestClient> guest_of(const std::string& sandbox);

  /// Has the output of finished commands stored in the background. Call it every second.
  void store_output();

  /// Ends the runs whose guests have stopped answering. It counts calls, not time, so that a host which was
  /// suspended does not blame its guests.
  void pulse();

 private:
  [[nodiscard]] std::unique_ptr<GuestClient> client(const std::string& sandbox, Container container,
                                                    const std::shared_ptr<GuestKey>& key) const;
  std::shared_ptr<Workload> require(const std::string& sandbox);
  void put_to_work(Workload& workload, const core::Run& run);
  void keep(const std::string& sandbox, std::shared_ptr<Workload> workload);

  Parts parts_;
  FairShare turn_threads_{max_threads(Pool::turns)};
  FairShare held_for_downloads_{64};
  MemoryBudget unstored_output_{256 * MiB};
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Workload>> workloads_;
  std::map<std::string, std::string> projects_keeping_output_;  // By sandbox.
};

}  // namespace sandmoat::host
