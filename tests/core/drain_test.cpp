#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class Draining : public testing::Test {
 protected:
  World world;
  Node& node = world.add_node();
  Drainer& drainer = node.runs.drainer();
};

TEST_F(Draining, TheTimeoutEndsOnlyWhatIsLeftAndCutsNoMinuteOfGraceShort) {
  const std::string expiring = node.start_run({.limits = {.deadline = 90s}});
  const std::string lasting = node.start_run();
  drainer.start(2min, "admin");
  EXPECT_THROW(node.runs.create({}), RefusedWhileDraining);
  world.pass(90s);
  world.pass(30s - 1ms);
  EXPECT_EQ(drainer.status().runs_left, 2);
  world.pass(1ms);
  EXPECT_THAT(drainer.status().ended, ElementsAre(lasting));
  EXPECT_EQ(world.run(lasting).state, State::deleted);
  EXPECT_TRUE(world.boxes.contains(expiring));
  world.pass(30s);
  EXPECT_EQ(drainer.status().runs_left, 0);
  EXPECT_THAT(world.boxes, IsEmpty());
}

TEST_F(Draining, ARunThatIsBeingMadeIsWaitedFor) {
  std::optional<std::int64_t> runs_left;
  world.at = [&](const std::string& /*point*/, bool /*open*/) {
    if (runs_left) return;
    drainer.start(1min, "admin");
    runs_left = drainer.status().runs_left;
  };
  const std::string id = node.start_run();
  EXPECT_EQ(runs_left, 1);
  EXPECT_EQ(world.run(id).state, State::ready);
  world.pass(1min);
  EXPECT_THAT(drainer.status().ended, ElementsAre(id));
}

TEST_F(Draining, ItTakesADeadHostsRunsOverOnlyIfNoOtherServerCan) {
  world.durable = true;
  world.set([](Policy& policy) { policy.durable = true; });
  Node& dying = world.add_node();
  Node& other = world.add_node();
  for (const Node* server : {&node, &other}) {
    world.query("INSERT INTO host_addresses (host, address) VALUES ('" + server->host_id + "', '') RETURNING host");
  }
  const std::string id = dying.start_run();
  drainer.start(1min, "admin");
  world.kill(dying);
  node.runs.reconcile();
  EXPECT_NE(world.run(id).host, node.host_id);
  world.kill(other);
  node.runs.reconcile();
  EXPECT_EQ(world.run(id).host, node.host_id);
}

}  // namespace
}  // namespace sandmoat::core
