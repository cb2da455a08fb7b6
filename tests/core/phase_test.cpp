#include "core/runs/phase.hpp"

#include <set>

#include "core/json.hpp"
#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;

static_assert(!std::is_assignable_v<RunState&, State>, "a state changes only through the table");

std::set<Phase> reachable_from(Phase first) {
  std::set<Phase> reached{first};
  for (std::size_t round = 0; round < phase_changes.size(); ++round) {
    for (const auto& [from, to] : phase_changes) {
      if (reached.contains(from)) reached.insert(to);
    }
  }
  return reached;
}

TEST(Phases, EachLeadsToTheEndAndNoneLeadsOn) {
  for (const auto& [from, to] : phase_changes) {
    EXPECT_FALSE(is_final(from));
    EXPECT_TRUE(reachable_from(from).contains(Phase::finished));
    EXPECT_TRUE(may_change(from, Phase::given_up));
  }
  EXPECT_FALSE(may_change(Phase::finished, Phase::given_up));
  EXPECT_FALSE(reachable_from(Phase::attach_due).contains(Phase::starting));
}

TEST(Phases, AChangeThatTheTablesLackIsRefused) {
  LockedRun run(std::make_shared<DrivenRun>(core::Run(), Phase::starting));
  EXPECT_THROW(run.enter(Phase::removing), std::logic_error);
  EXPECT_THROW(static_cast<void>(RunState().after(Step::claim, false)), Error);
  run.enter(Phase::given_up);
  run.enter(Phase::settled);
  EXPECT_EQ(run.phase(), Phase::given_up);
}

class Waiting : public testing::Test {
 protected:
  // Makes a run, and counts how often a caller who waits for its start is woken.
  std::string create() {
    std::string id = node.runs.create({}).id;
    node.runs.when_started(id, [this] { ++woken; });
    return id;
  }
  std::string outcome(const std::string& id) {
    return test::failure_of([&] { node.runs.started(id); });
  }

  int woken = 0;
  World world;
  Node& node = world.add_node();
};

TEST_F(Waiting, ACallerIsWokenOnceWhenItsRunIsReady) {
  const std::string id = create();
  EXPECT_EQ(woken, 0);
  EXPECT_THAT(outcome(id), testing::StartsWith("run_not_ready"));
  world.pass();
  EXPECT_EQ(woken, 1);
  EXPECT_EQ(outcome(id), "no error");
  node.runs.end(id, {end_reason::requested});
  world.pass();
  EXPECT_EQ(woken, 1);
  node.runs.when_started(id, [this] { ++woken; });
  EXPECT_EQ(woken, 2);
}

TEST_F(Waiting, ACallerIsWokenWhenTheHostStops) {
  const std::string id = create();
  node.runs.shutdown(true);
  EXPECT_EQ(woken, 1);
  EXPECT_THAT(outcome(id), testing::EndsWith("its host was stopped"));
}

TEST_F(Waiting, ACallerIsWokenWhenAnotherHostTakesARunThatWaitsForItsAddress) {
  world.set([](Policy& policy) { policy.identity.enabled = true; });
  node.runs.end(node.start_run(), {end_reason::requested});
  world.pass();
  const std::string id = create();
  world.pass();
  ASSERT_EQ(world.run(id).state, State::identity_live);
  ASSERT_EQ(woken, 0);

  world.query("UPDATE runs SET host = '" + world.add_node().host_id + "' RETURNING id");
  node.runs.reconcile();
  EXPECT_EQ(woken, 1);
  EXPECT_THAT(outcome(id), testing::StartsWith("conflict"));
}

TEST_F(Waiting, ADeferredEventCountsAsStoredOnlyOnceTheStoreHasIt) {
  const std::string id = node.start_run();
  world.fail_once("write");
  const auto ticket = node.journal.defer(default_name, id, work());
  world.pass();
  EXPECT_FALSE(node.journal.await_stored(ticket, {}));
  world.pass(1s);
  EXPECT_TRUE(node.journal.await_stored(ticket, {}));
  EXPECT_FALSE(node.journal.await_stored(nullptr, {}));
}

TEST(Jobs, APooledSandboxWhosePluginThrowsAnythingIsReplaced) {
  World world;
  world.set([](Policy& policy) { policy.pool = {1, {default_name}}; });
  Node& node = world.add_node();
  world.at = [armed = true](const std::string& point, bool /*open*/) mutable {
    if (point == "warm" && std::exchange(armed, false)) throw 7;  // NOLINT(misc-throw-by-value-catch-by-reference)
  };
  world.pass();
  EXPECT_THAT(node.pool.status().at(0).error, testing::EndsWith("not an exception"));
  EXPECT_THAT(world.boxes, testing::IsEmpty());
  world.pass(2s);
  EXPECT_EQ(node.pool.ready(), 1);
}

// The host may have no thread left for one kind of job. These two tests run only the other kinds.
TEST(Jobs, ARunThatEndsWhileItsStartIsQueuedIsRevoked) {
  World world;
  Node& node = world.add_node();
  node.stuck = {Job::start};
  const std::string id = node.start_run();
  EXPECT_EQ(node.runs.end(id, {end_reason::requested}).state, State::revoked);
}

TEST(Jobs, ADeadHostsRunIsKilledAtItsDeadlineWhileStartsAndRecordsAreStuck) {
  World world;
  world.durable = true;
  const std::string id = world.add_node().start_run();
  world.kill(*world.nodes.front());
  Node& next = world.add_node();
  next.stuck = {Job::start, Job::record, Job::removal};
  next.runs.reconcile();
  world.pass();
  EXPECT_FALSE(world.boxes.at(id).halted);
  world.pass(1h);
  EXPECT_TRUE(world.boxes.at(id).halted);
}

TEST(Jobs, AnEndWhoseReplyWasLostIsRecordedOnce) {
  World world;
  Node& node = world.add_node();
  const std::string id = node.start_run();
  world.fail_once("write done");
  node.runs.end(id, {end_reason::requested});
  world.pass(1s);
  EXPECT_THAT(world.states(id), testing::ElementsAre("on_demand", "ready", "revoked", "deleted"));
}

}  // namespace
}  // namespace sandmoat::core
