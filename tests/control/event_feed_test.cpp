#include "tests/control/fixture.hpp"

namespace sandmoat::host {
namespace {

using Feeds = ControlTest;
constexpr Duration briefly{1};

TEST_F(Feeds, TheFeedOfARunEndsAfterItsLastEvent) {
  const RunHandle run = started_run(red);
  EventFeed feed = run.events({.limit = 1});
  std::ignore = run.end();
  std::vector<Event> followed;
  for (EventBatch batch; !batch.ended;) {
    batch = block_on(feed.follow(forever, {}));
    std::ranges::move(batch.events, std::back_inserter(followed));
  }
  EXPECT_EQ(followed.size(), events_of(run, {}).size());
  EXPECT_THAT(followed.back().data, testing::HasSubstr("deleted"));
}

TEST_F(Feeds, WhatAnotherHostWritesArrivesWithTheNextPoll) {
  EventFeed feed = control.events(red, {.project = "red", .types = {Notice::type}});
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(block_on(feed.follow(briefly, {})).events.empty());
    std::array unannounced{Event{.type = Notice::type, .project = "red", .data = "{}"}};
    store->runs().append(unannounced);
    EXPECT_TRUE(block_on(feed.follow(briefly, {})).events.empty());
    hub.poll(store->runs());
    EXPECT_EQ(block_on(feed.follow(forever, {})).events.size(), 1U);
  }
}

TEST(EventHub, AnEventWakesOnlyThoseWhoFollowIt) {
  EventHub hub;
  const auto is_woken = [&](const std::string& project, const std::string& run) {
    Signal news;
    const ScopeGuard subscription = hub.subscribe(project, run, news);
    hub.publish("red", "run-1");
    return block_on(news.wait(briefly));
  };
  EXPECT_TRUE(is_woken("", "") && is_woken("red", "") && is_woken("", "run-1"));
  EXPECT_FALSE(is_woken("blue", "") || is_woken("red", "run-2"));
}

TEST(MemoryBudget, OneCallOfAProjectMayOverdrawAndTheNextWaits) {
  MemoryBudget budget(4 * MiB);
  MemoryBudget::Claim first(budget, "red");
  auto second = std::make_unique<MemoryBudget::Claim>(budget, "red");
  MemoryBudget::Claim third(budget, "red");
  EXPECT_TRUE(first.try_grow_to(3 * MiB));
  EXPECT_TRUE(second->try_grow_to(8 * MiB));
  EXPECT_TRUE(third.try_grow_to(MemoryBudget::Claim::free_bytes));
  EXPECT_FALSE(third.try_grow_to(1 * MiB));
  EXPECT_TRUE(MemoryBudget::Claim(budget, "blue").try_grow_to(1 * MiB));
  const std::jthread finishing([&] { second.reset(); });
  block_on(third.grow_to(1 * MiB, {}));
  EXPECT_TRUE(third.try_grow_to(1 * MiB));
}

}  // namespace
}  // namespace sandmoat::host
