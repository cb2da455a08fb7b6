#include <atomic>
#include <latch>
#include <set>

#include <gtest/gtest.h>

#include <sandmoat/fair_share.hpp>
#include <sandmoat/worker_pool.hpp>

namespace sandmoat {
namespace {

TEST(WorkerPool, AnOwnerWhoseJobsAreStuckLeavesThreadsForOthers) {
  std::latch stuck(1);
  std::latch six_started(6);
  std::latch other_ran(1);
  std::atomic<int> started = 0;
  {
    WorkerPool pool(8);
    for (int job = 0; job < 100; ++job) {
      pool.post("red", [&] {
        if (++started <= 6) six_started.count_down();
        stuck.wait();
      });
    }
    six_started.wait();
    pool.post("blue", [&] { other_ran.count_down(); });
    other_ran.wait();
    EXPECT_EQ(started, 6);
    stuck.count_down();
  }
  EXPECT_EQ(started, 100);
}

TEST(WorkerPool, OwnersTakeTurnsAndEachKeepsItsOrder) {
  std::string order;
  std::latch all_posted(1);
  {
    WorkerPool pool(1);
    pool.post("", [&] { all_posted.wait(); });
    for (const char job : std::string("abc")) pool.post("red", [&, job] { order += job; });
    for (const char job : std::string("12")) pool.post("blue", [&, job] { order += job; });
    all_posted.count_down();
  }
  EXPECT_EQ(order, "a1b2c");
}

TEST(WorkerPool, NeverHasMoreThreadsThanItsBound) {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  {
    WorkerPool pool(3);
    for (int job = 0; job < 3000; ++job) {
      pool.post(std::to_string(job % 7), [&] {
        const std::scoped_lock lock(mutex);
        threads.insert(std::this_thread::get_id());
      });
    }
  }
  EXPECT_LE(threads.size(), 3U);
}

TEST(FairShare, EachOwnerGetsThreeQuartersOfWhatTheOthersLeave) {
  FairShare places(1600);
  std::vector<ScopeGuard> held;
  const auto take_all = [&](const std::string& owner) {
    int taken = 0;
    for (; auto place = places.try_take(owner, 1); ++taken) held.push_back(std::move(*place));
    return taken;
  };
  EXPECT_EQ(take_all("red"), 1200);
  EXPECT_EQ(take_all("blue"), 300);
  EXPECT_EQ(take_all("green"), 75);
  EXPECT_FALSE(places.try_take("black", 26));
  held.clear();
  EXPECT_EQ(take_all("green"), 1200);
}

}  // namespace
}  // namespace sandmoat
