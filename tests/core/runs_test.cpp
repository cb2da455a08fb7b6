#include "core/runs.hpp"

#include <deque>
#include <set>

#include "common/migrations.hpp"
#include "common/run_store.hpp"
#include "core/json.hpp"
#include "plugins/sqlite-store/database.hpp"
#include "tests/support/helpers.hpp"

// The core on the real store, with a clock that the test moves and a runtime that only keeps a list.
namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::StartsWith;

struct FlakyDatabase : sqlite::SqliteDatabase {
  using SqliteDatabase::SqliteDatabase;
  void write(const Work& work) override {
    if (down) throw Error(code::unavailable, "the store is down");
    SqliteDatabase::write(work);
  }
  bool down = false;
};

struct World : Host, Runtime, Workloads, Executor {
  [[nodiscard]] Time now() const override { return time; }
  void log(LogLevel /*level*/, std::string_view /*message*/) override {}
  void count(const std::string& /*name*/, const Labels& /*labels*/, double /*amount*/) override {}
  [[nodiscard]] std::string state_dir() const override { return ""; }
  [[nodiscard]] std::string helper_dir() const override { return ""; }
  [[nodiscard]] bool accepted(const std::string& /*mode*/) const override { return false; }

  [[nodiscard]] Resources settle(const Resources& wanted) const override { return wanted; }
  void start(std::function<void(const Loss&)> /*on_loss*/) override {}
  Sandbox create(const SandboxSpec& spec, const std::stop_token& /*stop*/) override {
    sandboxes.insert(spec.name);
    if (cannot_create) throw Error(code::unsupported, "no namespaces");
    return {.name = spec.name};
  }
  std::vector<std::string> list() override { return {sandboxes.begin(), sandboxes.end()}; }
  std::optional<Sandbox> inspect(const std::string& /*name*/) override { return std::nullopt; }
  void resize(const std::string& /*name*/, const Resources& resources) override { memory = resources.memory; }
  std::optional<Usage> usage(const std::string& /*name*/) override { return std::nullopt; }
  void remove(const std::string& name) override { sandboxes.erase(name); }
  Fd connect(const std::string& /*name*/) override { return {}; }
  std::vector<Finding> diagnose() override { return {}; }

  void start(const Run& /*run*/, const Environment& /*env*/, const std::stop_token& /*stop*/) override {}
  void halt(const std::string& /*sandbox*/) override {
    if (deaf) throw Error(code::sandbox_failed, "no answer");
    halted = true;
  }
  void release(const std::string& /*sandbox*/) override {}

  void post(std::function<void()> task) override { tasks.push_back(std::move(task)); }

  Time time;
  std::set<std::string> sandboxes;
  std::deque<std::function<void()>> tasks;
  std::int64_t memory = 0;
  bool cannot_create = false;
  bool deaf = false;
  bool halted = false;
};

class Driving : public testing::Test {
 protected:
  void SetUp() override { sql::migrate(database, sql::schema(database)); }

  std::string create() {
    return runs.create(admit({.limits = {.deadline = 1h}}, {{{"default", {}}}}, world, world.time)).id;
  }
  std::string ready() {
    std::string id = create();
    pass(0s);
    return id;
  }
  void pass(Duration duration) {
    world.time += duration;
    runs.tick();
    for (; !world.tasks.empty(); world.tasks.pop_front()) world.tasks.front()();
  }
  std::vector<std::string> states(const std::string& id) {
    std::vector<std::string> seen;
    for (const Event& event : store.events({.run = id, .types = {"state"}}))
      seen.push_back(Json::parse(event.data).at("state"));
    return seen;
  }

  test::TemporaryFolder folder;
  FlakyDatabase database{folder / "store.db", false};
  sql::SqlRunStore store{database};
  World world;
  Journal journal{store, world, [](const Event& /*event*/) {}};
  Runs runs{{"host", world, world, store, journal, world, world}};
};

TEST_F(Driving, ADeadlineStopsTheProcessesAndKeepsTheFilesForAMinute) {
  const std::string id = ready();
  pass(1h - 1ms);
  EXPECT_FALSE(world.halted);
  pass(1ms);
  EXPECT_TRUE(world.halted);
  pass(59s);
  EXPECT_THAT(states(id), ElementsAre("on_demand", "ready", "revoked"));
  EXPECT_THAT(world.sandboxes, ElementsAre(id));
  pass(1s);
  EXPECT_EQ(states(id).back(), "deleted");
  EXPECT_THAT(world.sandboxes, IsEmpty());
}

TEST_F(Driving, ASandboxThatWillNotStopIsDeletedAtItsDeadline) {
  ready();
  world.deaf = true;
  pass(1h);
  EXPECT_THAT(world.sandboxes, IsEmpty());
}

TEST_F(Driving, ADeadlineCanBeMovedUntilItHasPassedAndNoFurtherThanARunMayLive) {
  const std::string id = ready();
  pass(59min);
  EXPECT_EQ(runs.update(id, {.deadline = 2h}, "admin").expires_at, Time(59min + 2h));
  EXPECT_THAT(test::failure_of([&] { runs.update(id, {.deadline = 48h}, "admin"); }), StartsWith("invalid_request"));
  world.time += 2h;
  EXPECT_THAT(test::failure_of([&] { runs.update(id, {.deadline = 1h}, "admin"); }), StartsWith("run_ended"));
}

TEST_F(Driving, AFailedStartIsRevokedAndCleanedUp) {
  world.cannot_create = true;
  const std::string id = ready();
  EXPECT_EQ(test::failure_of([&] { runs.await_ready(id); }), "unsupported: no namespaces");
  EXPECT_THAT(states(id), ElementsAre("on_demand", "revoked", "deleted"));
  EXPECT_THAT(world.sandboxes, IsEmpty());
}

TEST_F(Driving, ARunEndedWhileItStartsNeverBecomesReady) {
  const std::string id = create();
  runs.end(id, {end_reason::requested});
  pass(0s);
  EXPECT_THAT(states(id), ElementsAre("on_demand", "revoked", "deleted"));
  EXPECT_THAT(world.sandboxes, IsEmpty());
}

TEST_F(Driving, WithTheStoreDownNothingStartsAndWhatMustStopStops) {
  const std::string id = ready();
  database.down = true;
  EXPECT_THAT(test::failure_of([&] { create(); }), StartsWith("unavailable"));
  EXPECT_THAT(test::failure_of([&] { runs.begin_work(id, {"work", {}}); }), StartsWith("unavailable"));
  EXPECT_THAT(test::failure_of([&] { runs.update(id, {.memory = 1 * GiB}, "admin"); }), StartsWith("unavailable"));
  EXPECT_EQ(world.memory, 2 * GiB);
  EXPECT_THAT(test::failure_of([&] { runs.end(id, {end_reason::requested}); }), StartsWith("unavailable"));
  pass(5s);
  EXPECT_TRUE(world.halted);
  EXPECT_THAT(world.sandboxes, ElementsAre(id));
  database.down = false;
  pass(5s);
  EXPECT_THAT(states(id), ElementsAre("on_demand", "ready", "revoked", "deleted"));
  EXPECT_THAT(world.sandboxes, IsEmpty());
}

TEST_F(Driving, ARunIsRunningUntilItsLastWorkFinishes) {
  const std::string id = ready();
  runs.begin_work(id, {"work", {}});
  runs.begin_work(id, {"work", {}});
  runs.finish_work(id, {"work", {}});
  EXPECT_EQ(states(id).back(), "running");
  runs.finish_work(id, {"work", {}});
  EXPECT_THAT(states(id), ElementsAre("on_demand", "ready", "running", "idle"));
}

TEST_F(Driving, ReconcilingRemovesOnlySandboxesOfNoRun) {
  const std::string id = ready();
  world.sandboxes.insert("stray");
  runs.reconcile();
  EXPECT_THAT(world.sandboxes, ElementsAre(id));
}

}  // namespace
}  // namespace sandmoat::core
