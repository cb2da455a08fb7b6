#include "core/json.hpp"
#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using test::failure_of;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::StartsWith;

class Driving : public testing::Test {
 protected:
  std::string reason(const std::string& id) { return world.run(id).ending.value_or(Ending{"none"}).reason; }

  World world;
  Node& node = world.add_node();
  Runs& runs = node.runs;
};

TEST_F(Driving, ADeadlineStopsTheProcessesAndKeepsTheFilesForAMinute) {
  const std::string id = node.start_run();
  world.pass(1h - 1ms);
  EXPECT_FALSE(world.boxes.at(id).halted);
  world.pass(1ms);
  EXPECT_TRUE(world.boxes.at(id).halted);
  world.pass(59s);
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "ready", "revoked"));
  EXPECT_TRUE(world.boxes.contains(id));
  world.pass(1s);
  EXPECT_EQ(world.states(id).back(), "deleted");
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, ASandboxThatWillNotStopIsDeletedAtItsDeadline) {
  node.start_run();
  world.fail_once("halt");
  world.pass(1h);
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, ADeadlineCanBeMovedUntilItHasPassedAndNoFurtherThanItsKeyLasts) {
  const std::string id = node.start_run();
  world.pass(59min);
  EXPECT_EQ(runs.update(id, {{.deadline = 2h}}, "admin").expires_at, world.time + 2h);
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.deadline = 24h}}, "admin"); }), StartsWith("unsupported"));
  EXPECT_THAT(failure_of([&] { runs.create({.limits = {.deadline = 24h + 1ms}}); }), StartsWith("unsupported"));
  world.time += 2h;
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.deadline = 1h}}, "admin"); }), StartsWith("run_ended"));
}

TEST_F(Driving, ASandboxIsGoneAfter48HoursWithNoMinuteOfGrace) {
  world.set([](Policy& policy) { policy.identity.enabled = true; });
  const std::string id = node.start_run({.limits = {.deadline = 48h}});
  for (int renewal = 1; renewal < 48 * 60 / 8; ++renewal) {
    world.pass(8min);
    node.broker.renew(world.boxes.at(id).capability, "10.0.0.1");
  }
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.deadline = 9min}}, "admin"); }), StartsWith("invalid_request"));
  world.pass(8min);
  EXPECT_EQ(reason(id), "deadline");
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, AFailedStartIsRevokedAndCleanedUp) {
  world.fail_once("create done");
  const std::string id = node.start_run();
  EXPECT_EQ(failure_of([&] { runs.started(id); }), "unavailable: create done failed");
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "revoked", "deleted"));
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, AStartThatTakes65SecondsFails) {
  world.at = [&](const std::string& point, bool /*open*/) {
    if (point == "create done") world.pass(65s);
  };
  const std::string id = node.start_run();
  EXPECT_THAT(failure_of([&] { runs.started(id); }), testing::HasSubstr("65 seconds"));
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, ARunEndedWhileItStartsNeverBecomesReady) {
  const std::string id = runs.create({}).id;
  runs.end(id, {end_reason::requested});
  world.pass();
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "revoked", "deleted"));
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, WithTheStoreDownNothingStartsAndWhatMustStopStops) {
  const std::string id = node.start_run();
  const Box& box = world.boxes.at(id);
  ASSERT_TRUE(node.callers.identify("10.0.0.1", box.key));
  bool down = true;
  world.at = [&](const std::string& point, bool /*open*/) {
    if (down && point == "write") throw Error(code::unavailable, "the store is down");
  };
  EXPECT_THAT(failure_of([&] { runs.create({}); }), StartsWith("unavailable"));
  EXPECT_THAT(failure_of([&] { runs.begin_work(id, work()); }), StartsWith("unavailable"));
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.memory = 1 * GiB}}, "admin"); }), StartsWith("unavailable"));
  EXPECT_EQ(box.resources.memory, 2 * GiB);
  EXPECT_EQ(runs.end(id, {end_reason::requested}).state, State::ready);
  EXPECT_TRUE(box.halted);
  EXPECT_FALSE(node.callers.identify("10.0.0.1", box.key));
  world.pass(5s);
  EXPECT_TRUE(world.boxes.at(id).halted);
  down = false;
  world.pass(5s);
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "ready", "revoked", "deleted"));
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Driving, ADeadlineHoldsWhileItsExtensionWaitsForTheStore) {
  const std::string id = node.start_run();
  world.stall({[&] { world.pass(1h); }, [&] { EXPECT_TRUE(world.boxes.at(id).halted); }});
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.deadline = 2h}}, "admin"); }), StartsWith("run_ended"));
  world.pass(1s);
  EXPECT_EQ(reason(id), "deadline");
}

TEST_F(Driving, ARunCanBeEndedAndCountedWhileItIsResized) {
  const std::string id = node.start_run();
  world.at = [&](const std::string& point, bool /*open*/) {
    if (point != "resize") return;
    world.stalled = true;  // To those who wait for the run's writer, this is the same as a stalled store.
    runs.end(id, {end_reason::requested});
    node.run_task();
    EXPECT_TRUE(world.boxes.at(id).halted);
    EXPECT_EQ(runs.census()[State::ready], 1);
    world.stalled = false;
  };
  EXPECT_THAT(failure_of([&] { runs.update(id, {{.memory = 1 * GiB}}, "admin"); }), StartsWith("run_ended"));
}

TEST_F(Driving, WhatHappensWhileTheStoreIsDownIsStoredInOrderUpToALimit) {
  const std::string id = node.start_run();
  bool down = true;
  world.at = [&](const std::string& point, bool /*open*/) {
    if (down && point == "write") throw Error(code::unavailable, "the store is down");
  };
  const auto limit = static_cast<std::int64_t>(Journal::max_deferred_events);
  for (std::int64_t number = 0; number < limit + 5; ++number) runs.try_record(id, {"late", number});
  EXPECT_EQ(node.journal.deferred(), Journal::max_deferred_events);
  down = false;
  runs.begin_work(id, work());
  const auto rows = world.query("SELECT type, data FROM events WHERE type <> 'state' ORDER BY seq");
  ASSERT_EQ(std::ssize(rows), limit + 1);
  for (std::int64_t number = 0; number < limit; ++number) {
    ASSERT_EQ(rows[static_cast<std::size_t>(number)].text(1), std::to_string(number));
  }
  EXPECT_EQ(rows.back().text(0), "work");
}

TEST_F(Driving, AnEventThatTheStoreWillNeverTakeHoldsNothingBack) {
  const std::string id = node.start_run();
  world.at = [armed = true](const std::string& point, bool /*open*/) mutable {
    if (point == "write" && std::exchange(armed, false)) throw Error(code::internal, "it is malformed");
  };
  EXPECT_FALSE(node.journal.await_stored(node.journal.defer(default_name, id, work()), record_wait));
  EXPECT_EQ(runs.end(id, {end_reason::requested}).state, State::revoked);
}

TEST_F(Driving, TheLastKnownUsageOutlivesItsHost) {
  const std::string id = node.start_run();
  world.boxes.at(id).usage = {3s, 1 * MiB};
  world.pass(1s);
  runs.save_usage();
  world.kill(node);
  world.add_node().runs.reconcile();
  world.pass();
  EXPECT_EQ(world.run(id).state, State::deleted);
  EXPECT_EQ(world.run(id).usage.cpu, 3s);
}

TEST_F(Driving, ARunIsRunningUntilItsLastWorkFinishes) {
  const std::string id = node.start_run();
  runs.begin_work(id, work());
  runs.begin_work(id, work());
  node.finish_work(id);
  EXPECT_EQ(world.states(id).back(), "running");
  node.finish_work(id);
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "ready", "running", "idle"));
}

TEST_F(Driving, OnlyARunThatNobodyUsesIsIdle) {
  world.set([](Policy& policy) { policy.idle_timeout = 5min; });
  const std::string id = node.start_run();
  runs.begin_work(id, work());
  world.pass(10min);
  node.finish_work(id);
  {
    const auto transfer = runs.use(id);
    world.pass(10min);
  }
  world.pass(5min - 1ms);
  EXPECT_EQ(reason(id), "none");
  world.pass(1ms);
  EXPECT_EQ(reason(id), "idle");
}

TEST_F(Driving, ReconcilingRemovesStraysAndNoticesALossThatWasNeverReported) {
  const std::string kept = node.start_run();
  const std::string lost = node.start_run();
  world.boxes.at(lost).sandbox.running = false;
  world.add_box("stray", default_name, "");
  runs.reconcile();
  world.pass();
  EXPECT_THAT(world.boxes, ElementsAre(testing::Key(kept)));
  EXPECT_EQ(reason(lost), "sandbox_lost");
}

TEST_F(Driving, OldRecordsGoWholeAndOthersStay) {
  world.set([](Policy& policy) { policy.identity.enabled = true; });
  node.projects.create({.id = "red"}, "admin");
  runs.end(node.start_run({.labels = {{"k", "v"}}}), {end_reason::requested});
  world.pass();
  world.pass(std::chrono::days(30));
  const std::string recent = node.start_run();
  runs.reconcile();
  EXPECT_EQ(world.query("SELECT id FROM runs").size(), 2);
  world.pass(1ms);
  runs.reconcile();
  const auto rows = world.query(
      "SELECT id FROM runs UNION SELECT run FROM events UNION SELECT run FROM epochs UNION SELECT run FROM run_labels");
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].text(0), recent);
}

TEST_F(Driving, TheHourlyQuotaCountsEndedRunsForAnHour) {
  node.projects.update(default_name, [](Project& project) { project.quota.runs_per_hour = 1; }, "admin");
  runs.end(node.start_run(), {end_reason::requested});
  world.pass(1h - 1ms);
  EXPECT_THAT(failure_of([&] { runs.create({}); }), StartsWith("over_quota"));
  world.pass(1ms);
  EXPECT_EQ(failure_of([&] { runs.create({}); }), "no error");
}

// Whether the extension came a millisecond early or late, what its caller was told holds after a restart.
TEST(Recovery, TheLastAcknowledgedDeadlineHolds) {
  for (const Duration when : {1h - 1ms, Duration(1h)}) {
    World world;
    world.durable = true;
    Node& first = world.add_node();
    const std::string id = first.start_run();
    world.time += when;
    const bool acknowledged = failure_of([&] { first.runs.update(id, {{.deadline = 5min}}, "admin"); }) == "no error";
    EXPECT_EQ(acknowledged, when < 1h);
    world.time += 1ms;
    first.runs.tick();
    world.kill(first);
    world.add_node().runs.reconcile();
    world.pass();
    world.pass(5min - 2ms);
    EXPECT_EQ(world.run(id).state, acknowledged ? State::ready : State::deleted);
    world.pass(1ms);
    EXPECT_EQ(world.run(id).ending.value_or(Ending()).reason, "deadline");
  }
}

TEST(Recovery, WhereSandboxesSurviveAStoppedHostLeavesItsRunsToTheNext) {
  World world;
  world.durable = true;
  Node& first = world.add_node();
  Node& second = world.add_node();
  const std::string id = first.start_run();
  first.runs.begin_work(id, work());
  second.runs.reconcile();
  EXPECT_THAT(failure_of([&] { second.runs.driven(id); }), StartsWith("conflict"));
  first.runs.shutdown(true);
  world.pass();
  world.kill(first);
  second.runs.reconcile();
  world.pass();
  second.runs.begin_work(id, work());
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "ready", "running", "idle", "running"));
}

TEST(Recovery, ACallThatFailsDuringATakeoverIsTriedAgain) {
  for (const char* point : {"inspect", "resize", "attach", "read", "write", "write done"}) {
    SCOPED_TRACE(point);
    World world;
    world.durable = true;
    const std::string id = world.add_node().start_run();
    world.kill(*world.nodes.front());
    Node& next = world.add_node();
    next.runs.reconcile();
    world.fail_once(point);
    world.pass();
    EXPECT_FALSE(next.runs.drives(id));
    world.pass(1s);
    EXPECT_EQ(failure_of([&] { next.runs.begin_work(id, work()); }), "no error");
  }
}

TEST(Recovery, ASandboxThatCanNeverBeTakenOverIsEndedWithTheCause) {
  World world;
  world.durable = true;
  const std::string id = world.add_node().start_run();
  world.kill(*world.nodes.front());
  world.add_node().runs.reconcile();
  world.at = [](const std::string& point, bool /*open*/) {
    if (point == "attach") throw Error(code::sandbox_failed, "it has another key");
  };
  world.pass();
  world.pass(takeover_timeout - 1s);
  EXPECT_FALSE(world.run(id).ending);
  world.pass(1s);
  EXPECT_THAT(world.run(id).ending.value_or(Ending()).detail, testing::EndsWith("it has another key"));
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST(Recovery, AHostThatWasTakenForDeadTouchesItsOldRunsNoMore) {
  World world;
  world.durable = true;
  world.set([](Policy& policy) { policy.durable = policy.identity.enabled = true; });
  Node& first = world.add_node();
  Node& second = world.add_node();
  const std::string id = first.start_run({.limits = {.deadline = 1min}});
  world.query("UPDATE runs SET host = '" + second.host_id + "' RETURNING id");
  second.runs.reconcile();
  while (second.run_task()) {
  }
  second.runs.update(id, {{.deadline = 5min}}, "admin");
  world.pass(2min);  // The deadline that the first host knows of has passed.
  world.pass(2min);
  EXPECT_FALSE(first.runs.drives(id));
  EXPECT_FALSE(world.boxes.at(id).halted);
  EXPECT_TRUE(second.callers.identify("10.0.0.1", ""));
  EXPECT_EQ(world.run(id).state, State::ready);
}

TEST(Recovery, AnEmbeddedHostLeavesOrphansToAServerAndItsOwnRunEndsWithIt) {
  World world;
  world.durable = true;
  world.set([](Policy& policy) { policy.durable = true; });
  Node& dying = world.add_node();
  Node& server = world.add_node();
  Node& embedded = world.add_node();
  server.store.runs().publish(server.host_id, "");
  const std::string orphan = dying.start_run();
  world.kill(dying);

  world.set([](Policy& policy) { policy.embedded = true; });
  const std::string own = embedded.start_run();
  embedded.runs.reconcile();
  world.pass();
  EXPECT_FALSE(embedded.runs.drives(orphan));
  world.kill(embedded);

  world.set([](Policy& policy) { policy.embedded = false; });
  server.runs.reconcile();
  world.pass();
  EXPECT_TRUE(server.runs.drives(orphan));
  EXPECT_EQ(world.run(own).ending.value_or(Ending()).reason, "host_lost");
  EXPECT_FALSE(world.boxes.contains(own));
}

}  // namespace
}  // namespace sandmoat::core
