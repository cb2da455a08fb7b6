#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// The parameter says whether identity is on.
class Pooling : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    world.set([](Policy& policy) {
      policy.identity.enabled = GetParam();
      policy.pool = {1, {default_name}};
    });
    world.pass();
  }

  Box& pooled() { return world.boxes.begin()->second; }

  // The run falls back, and the pooled sandbox is gone.
  void expect_rejection(const std::string& check, const RunRequest& request = {}) {
    const std::string name = pooled().sandbox.name;
    const std::string id = node.start_run(request);
    EXPECT_EQ(world.query("SELECT data ->> 'check' FROM events WHERE type = 'claim.rejected'").at(0).text(0), check);
    EXPECT_EQ(world.run(id).source, Source::on_demand);
    EXPECT_EQ(world.run(id).state, State::ready);
    EXPECT_THAT(world.states(id).at(0) + " " + world.states(id).at(1), "bound on_demand");
    EXPECT_FALSE(world.boxes.contains(name));
  }

  World world;
  Node& node = world.add_node();
};

INSTANTIATE_TEST_SUITE_P(, Pooling, testing::Bool());

TEST_P(Pooling, AStopWhileItFillsIsNoFailure) {
  world.set([](Policy& policy) { policy.pool.size = 2; });
  node.pool.tick();
  ASSERT_TRUE(node.run_task());
  node.pool.shutdown();
  while (node.run_task()) {
  }
  const auto reasons = world.query("SELECT data ->> 'reason' FROM events WHERE data ->> 'state' = 'deleted'");
  ASSERT_EQ(reasons.size(), 2);
  for (const sql::Row& reason : reasons) EXPECT_EQ(reason.text(0), "not_wanted");
}

TEST_P(Pooling, RunsAndThePoolWaitForTheirTemplateWithoutTheLimitOnAStart) {
  std::promise<Prepared> result;
  world.preparation = result.get_future().share();
  world.set([](Policy& policy) { policy.templates.at(default_name).setup.scripts = {"true"}; });
  const std::string id = node.start_run();
  world.pass(10min);
  EXPECT_EQ(world.run(id).state, State::on_demand);
  EXPECT_THAT(world.boxes, IsEmpty());

  result.set_value({.setup = "made"});
  world.pass(1s);
  EXPECT_EQ(world.run(id).state, State::ready);
  EXPECT_EQ(world.run(node.start_run()).source, Source::pool);
  for (const auto& [name, box] : world.boxes) EXPECT_EQ(box.prepared.setup, "made");
}

TEST_P(Pooling, AClaimTakesAWarmSandboxAndThePoolRefills) {
  const std::string name = pooled().sandbox.name;
  EXPECT_FALSE(node.callers.identify(pooled().sandbox.address, ""));
  const std::string id = node.start_run({.task = "t", .limits = {.memory = 1 * GiB}});
  EXPECT_EQ(world.run(id).sandbox, name);
  EXPECT_EQ(world.states(id), GetParam() ? std::vector<std::string>({"bound", "identity_live", "ready"})
                                         : std::vector<std::string>({"bound", "ready"}));
  EXPECT_EQ(world.boxes.at(name).sandbox.labels.at("task"), "t");
  EXPECT_EQ(world.boxes.at(name).resources.memory, 1 * GiB);
  EXPECT_EQ(world.run(node.start_run()).source, Source::on_demand);
  node.runs.end(id, {end_reason::requested});
  world.pass();
  EXPECT_FALSE(world.boxes.contains(name));
  EXPECT_EQ(node.pool.status().at(0).ready, 1);
}

TEST_P(Pooling, ADeadSandboxFallsBackWithoutWaiting) {
  pooled().sandbox.running = false;
  expect_rejection("alive");
}

TEST_P(Pooling, ALostReplyToTheLabelLeaksNothing) {
  world.fail_once("label done");
  expect_rejection("alive");
}

TEST_P(Pooling, LimitsThatCannotBeAppliedFallBack) {
  world.fail_once("resize");
  expect_rejection("limits", {.limits = {.cpu_millis = 500}});
}

TEST_P(Pooling, AWrongSidecarFallsBack) {
  pooled().sandbox.has_sidecar = !GetParam();
  expect_rejection("identity");
}

TEST_P(Pooling, AnotherGatewayFallsBack) {
  pooled().sandbox.gateway = "moved";
  expect_rejection("identity");
}

TEST_P(Pooling, ASandboxThatFailsAfterItsBindIsRevokedAndFallsBack) {
  world.fail_once(GetParam() ? "deliver done" : "bind done");
  expect_rejection(GetParam() ? "identity" : "harness");
}

TEST_P(Pooling, ALossJustAfterTheChecksEndsTheRunAtOnce) {
  const std::string name = pooled().sandbox.name;
  world.at = [&](const std::string& point, bool /*open*/) {
    if (point != (GetParam() ? "deliver done" : "bind done")) return;
    node.runs.sandbox_lost({name, "evicted"});
    node.run_task();
  };
  EXPECT_EQ(world.run(node.start_run()).ending.value_or(Ending()).reason, "evicted");
}

TEST_P(Pooling, ARunThatItCannotServeLeavesItAlone) {
  node.projects.create({.id = "red"}, "admin");
  EXPECT_EQ(world.run(node.start_run({.limits = {.pids = 7}})).source, Source::on_demand);
  EXPECT_EQ(world.run(node.start_run({.project = "red"})).source, Source::on_demand);
  node.projects.update(default_name, [](Project& project) { project.quota.runs = 1; }, "admin");
  EXPECT_THAT(test::failure_of([&] { node.start_run(); }), testing::StartsWith("over_quota"));
  EXPECT_EQ(node.pool.status().at(0).ready, 1);
}

TEST_P(Pooling, AClaimWhoseWriteLostItsReplyBindsOneSandbox) {
  world.fail_once("write done");
  const std::string id = node.start_run();
  EXPECT_EQ(world.run(id).state, State::ready);
  EXPECT_THAT(world.boxes, ElementsAre(testing::Key(world.run(id).sandbox)));
}

TEST_P(Pooling, IfEvenThatCannotBeReadTheRetryBindsOneAndNoneLeaks) {
  bool down = false;
  world.at = [&](const std::string& point, bool /*open*/) {
    down = down || point == "write done";
    if (down) throw Error(code::unavailable, "the store is down");
  };
  EXPECT_NE(test::failure_of([&] { node.start_run(); }), "no error");
  world.fail_once("nothing");
  const std::string id = node.start_run();
  world.set([](Policy& policy) { policy.pool.size = 0; });
  node.runs.reconcile();
  world.pass();
  EXPECT_THAT(world.boxes, ElementsAre(testing::Key(id)));
}

TEST_P(Pooling, AClaimGetsTheNewTemplateWhileDeletionIsStalled) {
  world.at = [](const std::string& point, bool /*open*/) {
    if (point == "remove") throw Error(code::unavailable, "deletion is stalled");
  };
  const std::vector<std::function<void(Policy&, Template&)>> changes{
      [](Policy&, Template& t) { t.image = "new"; },       [](Policy&, Template& t) { t.harness = "new"; },
      [](Policy&, Template& t) { t.env["A"] = "new"; },    [](Policy&, Template& t) { t.limits.cpu_millis = 7; },
      [](Policy&, Template& t) { t.limits.memory = 7; },   [](Policy&, Template& t) { t.limits.disk = 7; },
      [](Policy&, Template& t) { t.limits.pids = 7; },     [](Policy&, Template& t) { t.limits.deadline = 7h; },
      [](Policy& p, Template&) { p.trust = "another CA"; }};
  for (const auto& change : changes) {
    world.pass();
    const auto stale = world.boxes;
    world.set([&](Policy& policy) { change(policy, policy.templates.at(default_name)); });
    const core::Run at_once = world.run(node.start_run());
    world.pass();
    const core::Run later = world.run(node.start_run());
    EXPECT_EQ(later.source, Source::pool);
    EXPECT_FALSE(stale.contains(at_once.sandbox));
    EXPECT_FALSE(stale.contains(later.sandbox));
  }
  world.fail_once("nothing");
  node.runs.reconcile();
  EXPECT_EQ(world.boxes.size(), 2 * changes.size()) << "bound sandboxes stay, and stale ones go";
}

TEST_P(Pooling, ATemplateThatCannotStartIsTriedLessAndLessOften) {
  std::vector<std::int64_t> tried;
  const Time began = world.time;
  world.at = [&](const std::string& point, bool /*open*/) {
    if (point != "create done") return;
    tried.push_back((world.time - began) / 1s);
    throw Error(code::sandbox_failed, "no such image");
  };
  world.set([](Policy& policy) { policy.templates.at(default_name).image = "broken"; });
  for (int second = 0; second < 200; ++second) world.pass(second == 0 ? 0s : 1s);
  EXPECT_THAT(tried, ElementsAre(0, 1, 3, 7, 15, 31, 63, 123, 183));
  EXPECT_THAT(node.pool.status().at(0).error, testing::HasSubstr("no such image"));
  EXPECT_THAT(world.boxes, IsEmpty());
  world.fail_once("nothing");
  world.set([](Policy& policy) { policy.templates.at(default_name).image = "mended"; });
  world.pass();
  EXPECT_EQ(node.pool.status().at(0).ready, 1);
}

TEST_P(Pooling, AnotherHostLeavesItAloneUntilItsHostDies) {
  Node& other = world.add_node();
  other.runs.reconcile();
  EXPECT_EQ(world.boxes.size(), 1);
  world.kill(node);
  other.runs.reconcile();
  EXPECT_THAT(world.boxes, IsEmpty());
  EXPECT_THAT(world.query("SELECT sandbox FROM reservations"), IsEmpty());
  EXPECT_EQ(world.query("SELECT seq FROM events WHERE data ->> 'reason' = 'host_lost'").size(), 1);
}

}  // namespace
}  // namespace sandmoat::core
