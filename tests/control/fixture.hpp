#pragma once

#include <sandmoat/forwarding_store.hpp>
#include <sandmoat/time.hpp>

#include "core/rules.hpp"
#include "host/control/control.hpp"
#include "host/control/parts.hpp"
#include "host/install/install.hpp"
#include "host/prepare/preparer.hpp"
#include "host/server/tasks.hpp"
#include "tests/control/fake_guest.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::host {

class QuietHost : public Host {
 public:
  [[nodiscard]] Time now() const override { return system_now(); }
  void log(LogLevel /*level*/, std::string_view /*message*/) override {}
  void count(const std::string& /*name*/, const Labels& /*labels*/, double /*amount*/) override {}
  [[nodiscard]] std::string state_dir() const override { return folder_ / ""; }
  [[nodiscard]] std::string helper_dir() const override { return ""; }
  [[nodiscard]] bool accepted(const std::string& /*mode*/) const override { return false; }
  [[nodiscard]] bool sandboxes_are_remote() const override { return false; }
  [[nodiscard]] const Matcher& matcher() const override { return core::matcher(); }

 private:
  test::TemporaryFolder folder_;
};

/// Its sandboxes are names alone.
class NoRuntime : public Runtime {
 public:
  [[nodiscard]] Resources settle(const Resources& wanted) const override { return wanted; }
  void start(RuntimeListener& /*listener*/) override {}
  Sandbox create(const SandboxSpec& spec, const std::stop_token& /*stop*/) override {
    return {.name = spec.name, .running = true};
  }
  std::vector<std::string> list() override { return {}; }
  std::optional<Sandbox> inspect(const std::string& name) override { return Sandbox{.name = name, .running = true}; }
  Pedigree pedigree(const std::string& /*project*/, const std::string& /*name*/) override { return {}; }
  std::optional<TokenReview> review(const std::string& /*token*/) override { return std::nullopt; }
  void assign(const std::string& /*name*/, const Labels& /*labels*/, std::optional<Time> /*deadline*/) override {}
  void resize(const std::string& /*name*/, const Resources& /*resources*/) override {}
  std::optional<Usage> usage(const std::string& /*name*/) override { return std::nullopt; }
  void remove(const std::string& /*name*/) override {}
  Fd connect(const std::string& /*name*/, Container /*container*/) override { return {}; }
  std::vector<Finding> diagnose() override { return {}; }
};

/// Each turn does what the test has put in `script`.
class ScriptedHarness : public Harness {
 public:
  std::unique_ptr<HarnessSession> start(Guest& guest, const Preparation& /*preparation*/,
                                        const std::stop_token& /*stop*/) override {
    return attach(guest, "");
  }
  std::unique_ptr<HarnessSession> attach(Guest& /*guest*/, const std::string& /*saved_state*/) override {
    return std::make_unique<Session>(*this);
  }

  std::function<TurnResult(TurnListener&, const std::stop_token&)> script;

 private:
  struct Session : HarnessSession {
    explicit Session(ScriptedHarness& owner) : harness(owner) {}
    void check(const std::stop_token& /*stop*/) override {}
    void bind(const Binding& /*binding*/) override {}
    [[nodiscard]] std::string saved_state() const override { return ""; }
    TurnResult run_turn(const std::string& /*prompt*/, TurnListener& listener, const std::stop_token& stop) override {
      return harness.script(listener, stop);
    }
    ScriptedHarness& harness;
  };
};

/// The journal's way to the store. A test can make its appends fail, or hold them up by locking `gate`.
class WatchedRunStore : public ForwardingRunStore {
 public:
  using ForwardingRunStore::ForwardingRunStore;

  void append(std::span<Event> events) override {
    const std::scoped_lock lock(gate);
    if (failing) throw Error(code::unavailable, "the store is down");
    ++appends;
    ForwardingRunStore::append(events);
  }

  std::mutex gate;
  std::atomic<bool> failing = false;
  std::atomic<int> appends = 0;
};

/// The real control layer, core and SQLite store, with the projects `red` and `blue`, and no sandbox.
class ControlTest : public testing::Test {
 protected:
  ControlTest() {
    harnesses[core::Template().harness] = std::move(owned_harness);
    core::Policy rules{.templates = {{core::default_name, {}}}};
    rules.harnesses[core::Template().harness].tools = {"bash"};
    policy.set(std::move(rules));
    store->runs().join("host");
    for (const char* name : {"red", "blue"}) control.administration(admin).create_project({.id = name});
  }
  void TearDown() override {
    journal_store.failing = false;
    runs.shutdown(false);
    workers.drain();
  }

  RunHandle started_run(const Caller& caller, core::RunRequest request = {}) {
    request.project = caller.usual_project();
    RunHandle run = control.create_run(caller, request).first;
    block_on(run.await_started());
    return run;
  }
  static std::vector<Event> events_of(const RunHandle& run, const std::vector<std::string>& types) {
    return block_on(run.events({.types = types, .limit = 10'000}).next_page({})).events;
  }

  const Caller admin = Caller::admin("admin");
  const Caller red{"key-red", {{AccessRole::member, {"red"}}}};
  const Caller blue{"key-blue", {{AccessRole::member, {"blue"}}}};

  QuietHost host;
  NoRuntime runtime;
  FakeGuest guest;
  std::unique_ptr<ScriptedHarness> owned_harness = std::make_unique<ScriptedHarness>();
  ScriptedHarness& harness = *owned_harness;
  std::map<std::string, std::unique_ptr<Harness>> harnesses;
  std::unique_ptr<Store> store{
      static_cast<Store*>(catalogue().load({"sqlite-store"}, Store::kind).descriptor->create(host, {}).release())};
  WatchedRunStore journal_store{store->runs()};
  core::CurrentPolicy policy;
  core::Services services;
  EventHub hub;
  Workers workers{[](const std::exception_ptr& /*failure*/) { ADD_FAILURE() << "background work threw"; }};
  Tasks tasks{workers};
  core::Journal journal{journal_store, host, tasks,
                        [this](const Event& event) { hub.publish(event.project, event.run); }};
  Kept kept{{"host", host, *store, journal, projects, policy,
             [this] { return storage::folder_storage(host.state_dir() + "/kept"); }}};
  Preparer preparer{{"host", {{host, *store, runs}, runtime, kept, policy}, workers}};
  Workloads workloads{{[this](const auto&... /*which*/) { return guest.connect(); }, host, store->runs(), harnesses,
                       runs, journal, workers, policy, projects, hub, kept, preparer, std::chrono::seconds(30)}};
  core::Sandboxes sandboxes{runtime, workloads};
  core::Projects projects{{host, *store, journal, tasks, policy}};
  core::Broker broker{{host, runtime, *store, policy}};
  core::Callers callers{{host, *store, policy}, [](const std::string& /*run*/) {}, [](const std::string& /*run*/) {}};
  core::Pool pool{{"host", host, runtime, *store, journal, workloads, tasks, policy, sandboxes, projects}};
  core::Runs runs{
      {"host", host, runtime, *store, journal, workloads, tasks, policy, sandboxes, projects, broker, callers, pool}};
  Policies policies{host, workers};
  ControlParts parts{"host",
                     host,
                     *store,
                     policy,
                     runs,
                     projects,
                     pool,
                     journal,
                     services,
                     workloads,
                     kept,
                     hub,
                     workers,
                     policies,
                     [](const std::string& /*sandbox*/) { return std::optional<Usage>(); },
                     [](const core::Run& /*run*/, double /*seconds*/) {}};
  Control control{parts};
};

}  // namespace sandmoat::host
