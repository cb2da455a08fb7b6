#include "core/events.hpp"

#include "tests/core/world.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::core {
namespace {

std::string stored_form(const CoreEvent& event) {
  const Note note = note_of(event);
  return note.event.type + " " + note.event.data;
}

TEST(Events, AreStoredAsTheFirstReleaseStoredThem) {
  EXPECT_EQ(stored_form(StateEntered{State::identity_live}), R"(state {"state":"identity_live"})");
  EXPECT_EQ(stored_form(StateEntered{State::revoked, "idle"}), R"(state {"state":"revoked","end_reason":"idle"})");
  EXPECT_EQ(stored_form(RunUpdated{}), R"(run.updated {"limits":{}})");
  EXPECT_EQ(
      stored_form(RunUpdated{{{.cpu_millis = 500, .memory = 7, .deadline = Duration(2000)}, std::vector<Rule>()}}),
      R"(run.updated {"limits":{"cpu":0.5,"memory":7,"deadline":2},"allow":[]})");
  EXPECT_EQ(stored_form(RunTakenOver{}), "run.taken_over {}");
  EXPECT_EQ(stored_form(ClaimRejected{"s", ClaimCheck::harness, "d"}),
            R"(claim.rejected {"sandbox":"s","check":"harness","detail":"d"})");
  EXPECT_EQ(stored_form(PoolStateEntered{"s", "t", State::pooled}),
            R"(pool.state {"sandbox":"s","template":"t","state":"pooled"})");
  EXPECT_EQ(stored_form(PoolStateEntered{"s", "t", State::deleted, "r"}),
            R"(pool.state {"sandbox":"s","template":"t","state":"deleted","reason":"r"})");
  EXPECT_EQ(stored_form(ProjectDeleted{"p"}), R"(project.deleted {"id":"p"})");
  EXPECT_EQ(stored_form(KeyCreated{"k", "", "viewer"}), R"(key.created {"id":"k","name":"","role":"viewer"})");
  EXPECT_EQ(stored_form(KeyRevoked{"k"}), R"(key.revoked {"id":"k"})");
  EXPECT_EQ(stored_form(EgressAllowed{{.to = {"a.test", 443}, .method = "GET", .credentials = {"c"}}}),
            R"(egress.allowed {"host":"a.test","port":443,"method":"GET","credentials":["c"],"count":1})");
  EXPECT_EQ(stored_form(EgressDenied{{.reason = "r", .detail = "\xff", .count = 2}}),
            "egress.denied {\"reason\":\"r\",\"detail\":\"\uFFFD\",\"count\":2}");
  EXPECT_EQ(stored_form(TokensSpent{{"m", {1, 2}, true}}),
            R"(usage {"model":"m","input_tokens":1,"output_tokens":2,"estimated":true})");
  EXPECT_EQ(stored_form(DrainStarted{"h", Duration(1500)}), R"(drain.started {"server":"h","timeout":1.5})");
  EXPECT_EQ(stored_form(DrainCancelled{"h"}), R"(drain.cancelled {"server":"h"})");
}

TEST(Events, TellTheStoreWhatItMustKnowOfThem) {
  EXPECT_TRUE(note_of(RunUpdated{}).event.changes_run);
  EXPECT_FALSE(note_of(RunTakenOver{}).event.changes_run);
  EXPECT_TRUE(note_of(EgressAllowed{{.action = "delete /a"}}).event.cleanup);
  EXPECT_FALSE(note_of(EgressAllowed{{.action = "write /a"}}).event.cleanup);
  EXPECT_FALSE(note_of(EgressDenied{{.action = "delete /a"}}).event.cleanup);
  EXPECT_EQ(note_of(EgressDenied{{.to = {"a.test", 443}}}).event.host, "a.test");
  const Note first = note_of(RunTakenOver{});
  EXPECT_LT(first.event.id, note_of(RunTakenOver{}).event.id);
}

TEST(Decisions, OneThatIsRepeatedWithItsIdIsStoredOnce) {
  World world;
  Node& node = world.add_node();
  const Identity caller{.run = node.start_run(), .project = default_name};
  const Decision first{.reason = "not_allowed", .id = "first"};
  world.fail_once("write done");
  EXPECT_THROW(node.gate.record(caller, {first}), Error);
  node.gate.record(caller, {first, {.reason = "not_allowed", .id = "second"}});
  EXPECT_THAT(world.query("SELECT seq FROM events WHERE type = 'egress.denied'"), testing::SizeIs(2));
}

}  // namespace
}  // namespace sandmoat::core
