#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using test::failure_of;
using testing::ElementsAre;
using testing::HasSubstr;

std::string who(Node& node, const std::string& address, const std::string& key = "") {
  return node.callers.identify(address, key).value_or(Identity{"nobody"}).run;
}

// Each test spoils one thing in a handshake that would otherwise succeed.
class Handshake : public testing::Test {
 protected:
  Proof proof_for(const Box& box) {
    const std::string& name = box.sandbox.name;
    return {name, node.broker.open({.id = "run-" + name, .project = "red", .sandbox = name}), World::token_of(box),
            box.sandbox.address};
  }

  void expect_refusal(const std::string& why) {
    const std::size_t live = world.query("SELECT run FROM epochs WHERE state = 'live'").size();
    EXPECT_EQ(failure_of([&] { node.broker.attest(proof); }), "forbidden: " + why);
    EXPECT_EQ(world.query("SELECT run FROM epochs WHERE state = 'live'").size(), live);
  }

  void during_review(const std::function<void()>& action) {
    world.at = [action, armed = std::make_shared<bool>(true)](const std::string& point, bool /*open*/) {
      if (point == "review" && std::exchange(*armed, false)) action();
    };
  }

  World world;
  Node& node = world.add_node();
  Box& a = world.add_box("a", "red", "");
  Box& b = world.add_box("b", "red", "");
  Proof proof = proof_for(a);
};

TEST_F(Handshake, SucceedsUnspoiledAndStoresNoSecret) {
  const Lease lease = node.broker.attest(proof);
  EXPECT_EQ(lease.length, 600s);
  const auto row =
      world.query("SELECT run || uid || address, bootstrap_hash || token_hash FROM epochs WHERE state = 'live'").at(0);
  EXPECT_EQ(row.text(0), "run-a" + a.sandbox.uid + a.sandbox.address);
  EXPECT_THAT(row.text(1), testing::MatchesRegex("[0-9a-f]{128}"));
}

TEST_F(Handshake, BootstrapUnknown) {
  proof.bootstrap += "x";
  expect_refusal("the bootstrap value is unknown");
}

TEST_F(Handshake, BootstrapReused) {
  node.broker.attest(proof);
  expect_refusal("the bootstrap value is used or revoked");
}

TEST_F(Handshake, BootstrapUsedTwiceAtOnce) {
  during_review([&] {
    node.broker.attest(proof);
    node.store.epochs().revoke("run-a", world.time);
  });
  expect_refusal("the epoch or its address was taken during the handshake");
}

TEST_F(Handshake, BootstrapExpired) {
  world.time += 65s;
  expect_refusal("the bootstrap value has expired");
}

TEST_F(Handshake, BootstrapOfAnotherSandbox) {
  proof.bootstrap = proof_for(b).bootstrap;
  expect_refusal("the bootstrap value was made for another sandbox");
}

TEST_F(Handshake, SandboxMissing) {
  world.boxes.erase("a");
  expect_refusal("the sandbox does not exist");
}

TEST_F(Handshake, WrongAddress) {
  proof.source = b.sandbox.address;
  expect_refusal("the connection came from another address");
}

TEST_F(Handshake, WrongServiceAccount) {
  a.sandbox.pedigree.service_account = "blue";
  expect_refusal("the sandbox has another service account");
}

TEST_F(Handshake, WrongOwner) {
  a.sandbox.pedigree.owner = b.sandbox.pedigree.owner;
  expect_refusal("the sandbox has another owner");
}

TEST_F(Handshake, NotRunning) {
  a.sandbox.running = false;
  expect_refusal("the sandbox is not running");
}

TEST_F(Handshake, BeingDeleted) {
  a.sandbox.deleting = true;
  expect_refusal("the sandbox is being deleted");
}

TEST_F(Handshake, OnTheHostNetwork) {
  a.sandbox.host_network = true;
  expect_refusal("the sandbox is on the host network");
}

TEST_F(Handshake, TokenUnknown) {
  proof.token = "forged";
  expect_refusal("the platform does not honour the token");
}

TEST_F(Handshake, TokenWithAnotherAudience) {
  world.tokens.at(proof.token).audiences = {"api-server"};
  expect_refusal("the token has another audience");
}

TEST_F(Handshake, TokenOfAnotherSandbox) {
  proof.token = World::token_of(b);
  expect_refusal("the token is another sandbox's");
}

TEST_F(Handshake, TokenOfAnEarlierSandboxOfTheSameName) {
  a.sandbox.uid = "later";
  expect_refusal("the token is that of an earlier sandbox of this name");
}

TEST_F(Handshake, SandboxReplacedBetweenTheTwoReads) {
  during_review([&] { a.sandbox.uid = "later"; });
  expect_refusal("the sandbox changed during the handshake");
}

TEST_F(Handshake, SecondLiveEpochForOneAddress) {
  b.sandbox.address = a.sandbox.address;
  node.broker.attest(proof_for(b));
  expect_refusal("the address has a live epoch already");
  b.sandbox.running = false;
  node.broker.attest(proof);
  EXPECT_EQ(world.query("SELECT group_concat(run) FROM epochs WHERE state = 'live'").at(0).text(0), "run-a");
}

TEST_F(Handshake, TheStoreItselfHoldsOneLiveEpochForAnAddress) {
  node.broker.attest(proof);
  node.store.epochs().open({.bootstrap_hash = "other"});
  EXPECT_FALSE(node.store.epochs().activate({.bootstrap_hash = "other", .address = a.sandbox.address}));
  EXPECT_ANY_THROW(world.connection->execute("UPDATE epochs SET state = 'live', address = '10.0.0.1'"));
}

TEST_F(Handshake, RenewalNeedsALiveLeaseItsTokenAndItsAddress) {
  const auto renews = [&](const std::string& token, const std::string& source) {
    return failure_of([&] { node.broker.renew(token, source); }) == "no error";
  };
  const std::string first = node.broker.attest(proof).capability;
  const std::string second = node.broker.attest(proof_for(b)).capability;
  world.time += 599s;
  EXPECT_FALSE(renews(second, a.sandbox.address));
  EXPECT_FALSE(renews(proof.token, a.sandbox.address));
  EXPECT_TRUE(renews(first, a.sandbox.address));
  world.time += 1s;
  EXPECT_FALSE(renews(second, b.sandbox.address)) << "it has lapsed";
  EXPECT_TRUE(renews(first, a.sandbox.address));
  node.store.epochs().revoke("run-a", world.time);
  EXPECT_FALSE(renews(first, a.sandbox.address)) << "it is revoked";
}

class Identities : public testing::Test {
 protected:
  void SetUp() override {
    world.set([](Policy& policy) { policy.identity.enabled = true; });
  }

  World world;
  Node& node = world.add_node();
  Node& replica = world.add_node();
};

TEST_F(Identities, ACapabilityTokenIsNothingAtTheGateway) {
  const std::string id = node.start_run();
  const std::string capability = world.boxes.at(id).capability;
  EXPECT_THAT(world.states(id), ElementsAre("on_demand", "identity_live", "ready"));
  EXPECT_EQ(who(node, "10.0.0.1"), id);
  EXPECT_EQ(who(node, "10.0.0.9", capability), "nobody");
  const std::string other = node.start_run();
  EXPECT_EQ(who(node, "10.0.0.2", capability), other);
  world.set([](Policy& policy) { policy.identity.enabled = false; });
  EXPECT_EQ(who(replica, "10.0.0.1", capability), "nobody");
}

TEST_F(Identities, ARevocationHoldsAtOnceHereAndWithinTheCachesLifeElsewhere) {
  const std::string id = node.start_run();
  EXPECT_EQ(who(node, "10.0.0.1"), id);
  EXPECT_EQ(who(replica, "10.0.0.1"), id);
  node.runs.end(id, {end_reason::requested});
  EXPECT_EQ(who(node, "10.0.0.1"), "nobody");
  EXPECT_THAT(node.denied, ElementsAre(id));
  world.time += 2s;
  EXPECT_EQ(who(replica, "10.0.0.1"), "nobody");
}

TEST_F(Identities, MissesAreNotCachedAndWithoutTheStoreAnExpiredEntryMeansNo) {
  EXPECT_EQ(who(replica, "10.0.0.1"), "nobody");
  const std::string id = node.start_run();
  EXPECT_EQ(who(replica, "10.0.0.1"), id);
  world.fail_once("read");
  world.time += 2s - 1ms;
  EXPECT_EQ(who(replica, "10.0.0.1"), id);
  world.fail_once("read");
  world.time += 1ms;
  EXPECT_EQ(who(replica, "10.0.0.1"), "nobody");
  EXPECT_EQ(who(replica, "10.0.0.1"), id);
}

TEST_F(Identities, ALapsedLeaseEndsTheIdentityAndThenTheRun) {
  const std::string id = node.start_run();
  world.time += 599s;
  EXPECT_EQ(who(replica, "10.0.0.1"), id);
  world.time += 1s;
  EXPECT_EQ(who(replica, "10.0.0.1"), "nobody");
  world.pass();
  EXPECT_EQ(world.run(id).ending.value_or(Ending()).reason, "identity_lapsed");
}

TEST_F(Identities, AnAddressNeverCarriesItsEarlierIdentity) {
  for (const bool event_comes : {true, false}) {
    const std::string first = node.start_run();
    world.pass(2s);
    const std::string address = world.boxes.at(first).sandbox.address;
    EXPECT_EQ(who(replica, address), first);
    world.boxes.at(first).sandbox.running = false;

    const std::string second = node.start_run();
    ASSERT_EQ(world.boxes.at(second).sandbox.address, address);
    world.pass(2s - 1ms);
    EXPECT_EQ(world.run(second).state, State::identity_live);
    EXPECT_THAT(failure_of([&] { node.runs.begin_work(second, work()); }), HasSubstr("still starting"));
    world.pass(1ms);
    EXPECT_EQ(world.run(second).state, State::ready);
    EXPECT_EQ(who(replica, address), second);

    event_comes ? node.runs.sandbox_lost({first, "sandbox_lost"}) : node.runs.reconcile();
    world.pass(2s);
    EXPECT_EQ(world.run(first).state, State::deleted);
    EXPECT_EQ(who(replica, address), second);
  }
}

TEST(ScopedKeys, WorkOnlyForTheirRunFromItsSandboxUntilItEnds) {
  World world;
  Node& node = world.add_node();
  const std::string id = node.start_run({.limits = {.deadline = 24h}});
  const std::string other = node.start_run();
  const std::string key = world.boxes.at(id).key;
  EXPECT_EQ(who(node, "10.0.0.1", key), id);
  EXPECT_EQ(who(node, "10.0.0.2", key), "nobody");
  for (const std::string& wrong :
       {std::string(), key + "x", std::string("smr_"), Callers::make_key(id), world.boxes.at(other).key}) {
    EXPECT_EQ(who(node, "10.0.0.1", wrong), "nobody") << wrong;
  }
  EXPECT_THAT(world.query("SELECT group_concat(document) FROM runs").at(0).text(0), Not(HasSubstr(key)));
  world.time += 24h;
  EXPECT_EQ(who(node, "10.0.0.1", key), "nobody");
}

}  // namespace
}  // namespace sandmoat::core
