#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "core/gate.hpp"
#include "core/rules.hpp"
#include "core/runs.hpp"
#include "sql/store.hpp"
#include "tests/support/helpers.hpp"

/// The real core on the real SQL store, in memory, with a clock that the test moves and a platform that only keeps
/// records. The platform fails the test when the core breaks one of its promises to it.
namespace sandmoat::core {

/// A sandbox on the platform.
struct Box {
  Sandbox sandbox;
  std::string host;
  Resources resources;
  Template built_from;
  Prepared prepared;
  std::string run;  ///< The run that it was given to.
  std::string key;
  std::string capability;
  bool halted = false;
  std::optional<Usage> usage;
};

/// A note for `begin_work` and `record_finish`.
Note work();

/// Unwinds the stack of a host that has crashed. See `World::crash`.
struct Crash {};

class Node;

struct World {
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  Node& add_node();
  /// As `kill -9` does. Unless the platform is durable, its sandboxes die with it.
  void kill(Node& node);
  /// Moves the clock, ticks every host, and runs tasks until none is left.
  void pass(Duration duration = {});
  void set(const std::function<void(Policy&)>& change);

  Box& add_box(const std::string& name, const std::string& project, const std::string& host);
  static std::string token_of(const Box& box) { return "token-" + box.sandbox.uid; }

  // These read the store without passing a point.
  std::vector<sql::Row> query(const std::string& text);
  Run run(const std::string& id);
  std::vector<std::string> states(const std::string& id);

  /// Called before and after each effect on the store or the platform, with names such as "remove" and "remove done".
  /// It may throw, and where `open` says that the core holds no lock, it may call the core.
  std::function<void(const std::string& point, bool open)> at = [](const std::string& /*point*/, bool /*open*/) {};
  /// Calls `at`, unless the host has crashed.
  void reach(const std::string& point, bool open);
  /// For `at`: the host that is acting dies at this point. The core may catch what this throws, as it would anything
  /// from a plugin. But until the test calls `kill`, all that the host then tries throws again and has no effect.
  [[noreturn]] void crash();
  /// Runs `action`, and returns whether the host crashed during it.
  bool crashes(const std::function<void()>& action);
  /// Makes the next call of `point` fail.
  void fail_once(const std::string& point);

  /// Models a store whose calls block. From the next call of the store on, the hosts' other tasks and then `steps` run
  /// while that call waits, as they would on other threads. A later call of the store waits in the same way. Once the
  /// steps are done, those later calls time out, and the first goes on. A mutex held across any of them deadlocks.
  void stall(std::deque<std::function<void()>> steps);
  /// Called before each use of the store, and each wait for another thread's.
  void reach_store();

  std::deque<std::function<void()>> stall_steps;
  bool stalled = false;
  bool crashed = false;
  Time time{std::chrono::days(20'000)};
  bool durable = false;
  PendingPreparation preparation;  ///< For every template that needs one.
  CurrentPolicy policy;
  std::map<std::string, Box> boxes;
  std::map<std::string, TokenReview> tokens;
  std::vector<std::unique_ptr<Node>> nodes;
  std::unique_ptr<sql::Connection> connection;
  int serial = 0;
};

/// One host, and its view of the platform.
class Node : public Host, public Runtime, public Workloads, public Executor {
 public:
  Node(World& in, const std::string& name);

  /// Makes a run, and lets it start.
  std::string start_run(const RunRequest& request = {});
  bool run_task(std::size_t index = 0);

  [[nodiscard]] Time now() const override { return world.time; }
  void log(LogLevel /*level*/, std::string_view /*message*/) override {}
  void count(const std::string& /*name*/, const Labels& /*labels*/, double /*amount*/) override {}
  [[nodiscard]] std::string state_dir() const override { return ""; }
  [[nodiscard]] std::string helper_dir() const override { return ""; }
  [[nodiscard]] bool accepted(const std::string& /*mode*/) const override { return false; }
  [[nodiscard]] bool sandboxes_are_remote() const override { return false; }
  [[nodiscard]] const Matcher& matcher() const override { return core::matcher(); }
  void post(Job job, const std::string& /*project*/, std::function<void()> task) override {
    if (!stuck.contains(job)) tasks.push_back(std::move(task));
  }
  bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable_any& condition, Duration limit,
            const std::function<bool()>& done, const std::stop_token& stop) override;
  /// Finishes work and records that, as the host does.
  void finish_work(const std::string& id);

  [[nodiscard]] Resources settle(const Resources& wanted) const override { return wanted; }
  void start(RuntimeListener& /*listener*/) override {}
  Sandbox create(const SandboxSpec& spec, const std::stop_token& stop) override;
  std::vector<std::string> list() override;
  std::optional<Sandbox> inspect(const std::string& name) override;
  Pedigree pedigree(const std::string& project, const std::string& name) override { return {project, "owner-" + name}; }
  std::optional<TokenReview> review(const std::string& token) override;
  void assign(const std::string& name, const Labels& labels, std::optional<Time> hard_deadline) override;
  void resize(const std::string& name, const Resources& resources) override;
  std::optional<Usage> usage(const std::string& name) override;
  void remove(const std::string& name) override;
  Fd connect(const std::string& /*name*/, Container /*container*/) override { return {}; }
  std::vector<Finding> diagnose() override { return {}; }

  PendingPreparation prepare(const std::string& /*name*/, const Template& /*base*/, bool /*for_pool*/) override {
    return world.preparation;
  }
  void warm(const Sandbox& sandbox, const Template& base, const Prepared& prepared, const std::vector<Model>& models,
            bool pooled, const std::stop_token& stop) override;
  void check(const std::string& sandbox, const std::stop_token& stop) override;
  void deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) override;
  Bound bind(const Run& run, const Environment& env, const std::string& key, const std::stop_token& stop) override;
  void restore(const Run& run, const std::stop_token& stop) override;
  std::string save(const Run& run) override;
  void attach(const Run& run) override;
  void resume(const Run& run) override;
  void close_orphans(const Run& run) override { resume(run); }
  void halt(const std::string& sandbox, bool readable) override;
  void release(const std::string& /*sandbox*/) override {}
  void leave(const std::string& /*sandbox*/) override {}
  bool answers(const std::string& /*sandbox*/) override { return false; }
  std::optional<Usage> reported_usage(const std::string& /*sandbox*/) override { return std::nullopt; }

  World& world;
  std::string host_id;
  std::deque<std::function<void()>> tasks;
  std::set<Job> stuck;  ///< Jobs of these kinds never get a thread.
  std::vector<std::string> denied;
  std::vector<std::string> changed;
  sql::SqlStore store;
  Journal journal{store.runs(), *this, *this, [](const Event& /*event*/) {}};
  Sandboxes sandboxes{*this, *this};
  Projects projects{{*this, store, journal, *this, world.policy}};
  Broker broker{{*this, *this, store, world.policy}};
  Callers callers{{*this, store, world.policy},
                  [this](const std::string& run) { denied.push_back(run); },
                  [this](const std::string& run) { changed.push_back(run); }};
  Services services;
  Gate gate{{*this, store, journal, world.policy}, callers, projects, services};
  Pool pool{{host_id, *this, *this, store, journal, *this, *this, world.policy, sandboxes, projects}};
  Runs runs{
      {host_id, *this, *this, store, journal, *this, *this, world.policy, sandboxes, projects, broker, callers, pool}};

 private:
  Box& living(const std::string& name, const std::stop_token& stop);
};

}  // namespace sandmoat::core
