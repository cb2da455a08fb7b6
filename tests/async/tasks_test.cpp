#include <future>
#include <latch>

#include <gtest/gtest.h>

#include <sandmoat/descriptors.hpp>

#include "host/async/wait.hpp"
#include "host/async/workers.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;

Workers strict_workers() {
  return Workers([](const std::exception_ptr& /*failure*/) { ADD_FAILURE() << "background work threw"; });
}

Task<int> one() { co_return 1; }

Task<int> count_to(int end) {
  int sum = 0;
  while (sum < end) sum += co_await one();
  co_return sum;
}

TEST(Task, ALongLoopOfTasksThatNeverWaitDoesNotGrowTheStack) { EXPECT_EQ(block_on(count_to(500'000)), 500'000); }

Task<std::pair<std::thread::id, std::thread::id>> threads_around(Scheduler* other) {
  const auto where = [] { return std::this_thread::get_id(); };
  const std::thread::id there = co_await run_on(other, as_task(where));
  co_return std::pair(there, where());
}

TEST(Task, ComesBackFromAnotherScheduler) {
  Workers workers = strict_workers();
  Lane lane = workers.lane(Pool::reads, "red");
  for (int round = 0; round < 500; ++round) {
    const auto [there, back] = block_on(threads_around(&lane));
    ASSERT_NE(there, std::this_thread::get_id());
    ASSERT_EQ(back, std::this_thread::get_id());
  }
}

TEST(Signal, KeepsANotificationAndOtherwiseTimesOutOrStops) {
  Signal signal;
  signal.notify();
  EXPECT_TRUE(block_on(signal.wait()));
  EXPECT_FALSE(block_on(signal.wait(1ms)));
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_FALSE(block_on(signal.wait(forever, stop.get_token())));
  const std::jthread later([&] { signal.notify(); });
  EXPECT_TRUE(block_on(signal.wait()));
}

Task<> expect_ready(int fd, Direction wanted) {
  const bool ready = co_await until_ready(fd, wanted, 10s);
  EXPECT_TRUE(ready);
}

Task<> write_when_ready(int fd, int other_end) {
  co_await expect_ready(fd, Direction::write);
  EXPECT_EQ(write_all(other_end, "x"), 0);
}

TEST(Loop, AReaderAndAWriterWaitOnOneDescriptor) {
  const auto [ours, theirs] = socket_pair(SOCK_STREAM);
  EXPECT_FALSE(block_on(until_ready(ours.get(), Direction::read, 1ms)));
  std::vector<Task<>> both;
  both.push_back(expect_ready(ours.get(), Direction::read));
  both.push_back(write_when_ready(ours.get(), theirs.get()));
  block_on(when_all(std::move(both)));
}

Task<> end_after(Duration delay, bool* ended) {
  co_await sleep_for(delay);
  if (ended == nullptr) throw Error(code::conflict, "it failed");
  *ended = true;
}

TEST(WhenAll, ThrowsOnlyOnceAllHaveEnded) {
  bool ended = false;
  std::vector<Task<>> both;
  both.push_back(end_after(0ms, nullptr));
  both.push_back(end_after(5ms, &ended));
  EXPECT_THROW(block_on(when_all(std::move(both))), Error);
  EXPECT_TRUE(ended);
}

Task<> take_turn(Condition* changed, std::atomic<int>* turn, int mine) {
  const std::function<bool()> is_mine = [=] { return *turn >= mine; };
  co_await changed->wait_until(is_mine);
  EXPECT_EQ(turn->fetch_add(1), mine);
  changed->notify_all();
}

TEST(Workers, ManyMoreTasksCanWaitThanAPoolHasThreads) {
  Condition changed;
  std::atomic<int> turn = 0;
  Workers workers = strict_workers();
  for (int mine = 199; mine >= 0; --mine) workers.spawn(Pool::followers, "red", take_turn(&changed, &turn, mine));
  workers.drain();
  EXPECT_EQ(turn, 200);
}

TEST(Workers, ATimerGoesOnAfterAFailureAndStopsWithItsGuard) {
  std::latch failures(3);
  std::atomic<int> calls = 0;
  Workers workers([&](const std::exception_ptr& /*failure*/) { failures.count_down(); });
  ScopeGuard timer = workers.every(1ms, [&] {
    if (++calls <= 3) throw Error(code::internal, "it failed");
  });
  failures.wait();
  timer.reset();
  const int at_the_stop = calls;
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(calls, at_the_stop);
}

}  // namespace
}  // namespace sandmoat::host
