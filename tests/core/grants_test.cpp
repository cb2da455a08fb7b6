#include "core/grants.hpp"

#include "core/rules.hpp"
#include "tests/core/world.hpp"

namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using test::failure_of;
using testing::ElementsAre;
using testing::StartsWith;

std::vector<Rule> every_small_rule() {
  std::vector<Rule> rules;
  for (const char* host : {"a.test", "b.a.test", "*.a.test", "*.b.a.test"}) {
    for (const std::uint16_t port : std::array<std::uint16_t, 3>{0, 443, 22}) {
      for (const auto& methods : std::vector<std::vector<std::string>>{{}, {"GET"}, {"GET", "PUT"}}) {
        for (const auto& paths :
             std::vector<std::vector<std::string>>{{}, {"/a/**"}, {"/a/*"}, {"/a/b"}, {"/a**", "/c"}, {"/*/b"}}) {
          rules.push_back({host, port, methods, paths});
        }
      }
    }
  }
  return rules;
}

TEST(Ceilings, WhatIsWithinOnePermitsNothingThatItDoesNot) {
  const std::vector<Rule> rules = every_small_rule();
  std::vector<std::vector<bool>> permits;
  for (const Rule& rule : rules) {
    auto& row = permits.emplace_back();
    for (const HostPort& to : std::vector<HostPort>{
             {"a.test", 80}, {"a.test", 443}, {"b.a.test", 22}, {"b.a.test", 80}, {"c.b.a.test", 443}}) {
      for (const char* method : {"GET", "PUT", "POST"}) {
        for (const char* path : {"/a/b", "/a/b/c", "/ab", "/c", "/c/b", "/a/../c"}) {
          row.push_back(core::permits(rule, to, method, path));
        }
      }
    }
  }
  int within = 0;
  for (std::size_t one = 0; one < rules.size(); ++one) {
    for (std::size_t bound = 0; bound < rules.size(); ++bound) {
      if (!is_within(rules[one], {rules[bound]})) continue;
      ++within;
      ASSERT_TRUE(std::ranges::equal(permits[one], permits[bound], std::less_equal())) << one << " in " << bound;
    }
  }
  EXPECT_GT(within, 10 * std::ssize(rules));
}

class Gates : public testing::Test {
 protected:
  Gates() {
    world.set([](Policy& policy) { policy.models[default_name].name = default_name; });
    id = node.start_run({.allow = {{"a.test"}}, .max_tokens = 100});
  }
  Identity caller() { return node.gate.identify("10.0.0.1", world.boxes.at(id).key).value_or(Identity()); }

  World world;
  Node& node = world.add_node();
  std::string id;
};

TEST_F(Gates, AChangeCountsAtOnceEvenIfALookupWasUnderWay) {
  bool armed = true;
  world.at = [&](const std::string& point, bool /*open*/) {
    if (point == "read" && std::exchange(armed, false)) node.callers.refresh(id);
  };
  caller();
  int reads = 0;
  world.at = [&](const std::string& point, bool /*open*/) { reads += point == "read" ? 1 : 0; };
  caller();
  caller();
  EXPECT_EQ(reads, 1) << "the first answer is not cached, and the second is";
  node.runs.update(id, {.allow = std::vector<Rule>{{"b.test"}}}, "admin");
  EXPECT_THAT(caller().grants.allow, ElementsAre(Rule{"b.test"}));
  EXPECT_THAT(node.changed, ElementsAre(id, id));
}

TEST_F(Gates, NoCallIsAdmittedUntilWhatWasSpentIsStored) {
  const Identity who = caller();
  world.at = [](const std::string& point, bool /*open*/) {
    if (point == "write") throw Error(code::unavailable, "the disk is full");
  };
  node.gate.spend(who, {default_name, {30, 12}});
  EXPECT_THAT(failure_of([&] { node.gate.tokens_left(who); }), StartsWith("unavailable"));
  world.at = [](const std::string& /*point*/, bool /*open*/) {};
  EXPECT_EQ(node.gate.tokens_left(who), 58);
}

TEST_F(Gates, TheDaysQuotaIsSharedByHostsAndStartsAgainAtMidnight) {
  node.projects.update(default_name, [](Project& project) { project.quota.tokens_per_day = 50; }, "admin");
  const Identity who = caller();
  world.add_node().gate.spend(who, {default_name, {30, 12}});
  node.runs.update(id, {{.deadline = 2h}}, "admin");  // The driving host's own write must not undo it.
  world.time += 24h - 1ms;
  EXPECT_EQ(node.gate.tokens_left(who), 8);
  world.time += 1ms;
  node.gate.spend(who, {default_name, {10, 0}});
  EXPECT_EQ(node.gate.tokens_left(who), 40);
  node.projects.update(default_name, [](Project& project) { project.quota = {}; }, "admin");
  EXPECT_EQ(node.gate.tokens_left(who), 48);
}

}  // namespace
}  // namespace sandmoat::core
