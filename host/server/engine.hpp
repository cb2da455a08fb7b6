#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include <sandmoat/random.hpp>
#include <sandmoat/scope_guard.hpp>
#include <sandmoat/time.hpp>

#include "core/rules.hpp"
#include "host/config/config.hpp"
#include "host/control/event_hub.hpp"
#include "host/control/workloads.hpp"
#include "host/kept/kept.hpp"
#include "host/prepare/cache.hpp"
#include "host/rest/present.hpp"
#include "host/server/deliveries.hpp"
#include "host/server/exits.hpp"
#include "host/server/inspecting_gate.hpp"
#include "host/server/services.hpp"
#include "host/server/tasks.hpp"
#include "host/server/telemetry.hpp"

namespace sandmoat::host {

/// The host as plugins see it.
class PluginHost : public Host {
 public:
  explicit PluginHost(const Config& config)
      : telemetry_(config.log_level, config.log_format),
        state_dir_(config.state_dir),
        accepted_(config.accept),
        remote_(config.runtime.plugin.can("remote")) {}

  [[nodiscard]] Time now() const override { return system_now(); }
  void log(LogLevel level, std::string_view message) override { telemetry_.log(level, message); }
  void count(const std::string& name, const Labels& labels, double amount) override {
    telemetry_.count(name, labels, amount);
  }
  [[nodiscard]] std::string state_dir() const override { return state_dir_; }
  [[nodiscard]] std::string helper_dir() const override;
  [[nodiscard]] bool accepted(const std::string& mode) const override {
    return std::ranges::find(accepted_, mode) != accepted_.end();
  }
  [[nodiscard]] bool sandboxes_are_remote() const override { return remote_; }
  [[nodiscard]] const Matcher& matcher() const override { return core::matcher(); }
  Telemetry& telemetry() { return telemetry_; }

 private:
  Telemetry telemetry_;
  std::string state_dir_;
  std::vector<std::string> accepted_;
  bool remote_;
};

/// A running host, whether a server or embedded in a command: the plugins and the core, wired together.
/// It first clears what dead hosts left. Destroying it ends its runs and waits until they are gone.
class Engine : private RuntimeListener {
 public:
  /// `peer_address` is where other hosts can pass calls to this one, if anywhere. Without `read_folder`, it
  /// builds no Containerfile.
  explicit Engine(const Config& config, FolderReader read_folder = {}, const std::string& peer_address = "");
  ~Engine() override;

  /// Takes the policy of `config`. Throws, and changes nothing, if they cannot be honoured.
  void reload(const Config& config);
  /// Takes only the grants that hold secrets.
  void take_secrets(const core::Policy& from);
  [[nodiscard]] std::shared_ptr<const core::Policy> policy() const { return policy_.get(); }
  [[nodiscard]] const std::string& id() const { return id_; }
  /// Ends every run, and waits until they are gone.
  void stop();
  /// Waits for what is under way, such as the clearing of a dead host's runs.
  void settle() { workers_.drain(); }

  Telemetry& telemetry() { return host_.telemetry(); }
  Workers& workers() { return workers_; }
  Runtime& runtime() { return *runtime_; }
  Store& store() { return *store_; }
  Host& host() { return host_; }
  [[nodiscard]] const core::CurrentPolicy& current_policy() const { return policy_; }
  core::Runs& runs() { return runs_; }
  core::Projects& projects() { return projects_; }
  core::Pool& pool() { return pool_; }
  core::Journal& journal() { return journal_; }
  Workloads& workloads() { return workloads_; }
  Kept& kept() { return kept_; }
  Preparer& preparer() { return preparer_; }
  [[nodiscard]] const core::Services& services() const { return services_.by_route(); }
  EventHub& hub() { return hub_; }
  [[nodiscard]] const Policies& policies() const { return policies_; }
  [[nodiscard]] const Deliveries& deliveries() const { return deliveries_; }
  /// For plugins that reach the operator's servers.
  HttpClient& client() { return services_; }
  /// As `Exits::control`.
  Authority& authority() { return exits_.control(); }
  std::optional<Usage> usage(const std::string& sandbox) { return sandboxes_.usage(sandbox); }

 private:
  void lost(const Loss& loss) override;
  void connected(Exit exit, Fd connection, const std::string& address) override {
    exits_.connected(exit, std::move(connection), address);
  }
  std::string store_id() override { return store_->id(); }
  Fd connect(const std::string& sandbox, Container container, std::shared_ptr<GuestKey> key);
  void observe(const Event& event);
  void renew_trust();

  std::string id_ = random_name("host-");
  PluginHost host_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Runtime> runtime_;
  bool durable_;
  RunningServices services_;
  std::map<std::string, std::unique_ptr<Harness>> harnesses_;
  std::mutex reloading_;
  std::mutex closing_;
  bool closed_ = false;
  core::CurrentPolicy policy_;
  EventHub hub_;
  Workers workers_;
  Tasks tasks_{workers_};
  Policies policies_{host_, workers_};
  Deliveries deliveries_;
  core::Journal journal_;
  Kept kept_;
  Preparer preparer_;
  Workloads workloads_;
  core::Sandboxes sandboxes_{*runtime_, workloads_};
  core::Projects projects_{{host_, *store_, journal_, tasks_, policy_}, present};
  core::Broker broker_{{host_, *runtime_, *store_, policy_}};
  core::Callers callers_{{host_, *store_, policy_},
                         [this](const std::string& run) { exits_.revoked(run); },
                         [this](const std::string& run) { exits_.changed(run); }};
  InspectingGate gate_{{host_, *store_, journal_, policy_}, callers_, projects_, services(), policies_};
  core::Pool pool_{{id_, host_, *runtime_, *store_, journal_, workloads_, tasks_, policy_, sandboxes_, projects_}};
  core::Runs runs_{{id_, host_, *runtime_, *store_, journal_, workloads_, tasks_, policy_, sandboxes_, projects_,
                    broker_, callers_, pool_}};
  Exits exits_;
  std::unique_ptr<GuestLinks> links_;  // Null unless sandboxes are remote.
  std::vector<ScopeGuard> timers_;
  ScopeGuard watch_;
};

/// Makes one of the configured policies, without starting it. Throws if the gateway cannot show it what it asks for.
Policies::Entry make_policy(const ConfiguredPlugin& policy, const Config& config, Host& host);

/// Throws if the runtime cannot give a template its resources.
void check_templates(core::Policy policy, const std::string& file, const Runtime& runtime);

}  // namespace sandmoat::host
