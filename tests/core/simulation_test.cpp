#include <cstdlib>
#include <random>
#include <thread>

#include "core/json.hpp"
#include "tests/core/world.hpp"

namespace {
// Set during a schedule, so that its seed also decides the names of runs and sandboxes, and so the core's own order.
thread_local std::mt19937* seeded_names = nullptr;
}  // namespace

// The linker sends the core's calls of getrandom here.
extern "C" ssize_t __real_getrandom(void* buffer, std::size_t size, unsigned flags);
extern "C" ssize_t __wrap_getrandom(void* buffer, std::size_t size, unsigned flags) {
  if (seeded_names == nullptr) return __real_getrandom(buffer, size, flags);
  for (char& byte : std::span(static_cast<char*>(buffer), size)) byte = static_cast<char>((*seeded_names)());
  return static_cast<ssize_t>(size);
}

// Besides what is checked here, the platform in world.cpp checks: revoked before removed, one run for each sandbox,
// and no work before identity.
namespace sandmoat::core {
namespace {

using namespace std::chrono_literals;
using testing::IsEmpty;

constexpr std::int64_t quota_runs = 3;
constexpr std::int64_t quota_memory = 5 * GiB;

// With no more faults, a new host must bring everything to its end.
void expect_nothing_leaks(World& world) {
  world.fail_once("nothing");
  world.set([](Policy& policy) { policy.pool.size = 0; });
  world.add_node();
  for (const Duration pause : std::initializer_list<Duration>{0s, 2s, 24h, 61s, 31min, 1s}) {
    world.pass(pause);
    for (const auto& node : world.nodes) node->runs.reconcile();
  }
  EXPECT_THAT(world.boxes, IsEmpty());
  EXPECT_THAT(
      world.query("SELECT id FROM runs WHERE finished = 0 UNION ALL SELECT run FROM epochs WHERE state <> 'revoked'"
                  " UNION ALL SELECT sandbox FROM reservations"),
      IsEmpty());
  for (const auto& row : world.query("SELECT id FROM runs")) {
    // A step whose reply was lost is recorded again.
    std::vector<std::string> states = world.states(row.text(0));
    states.erase(std::unique(states.begin(), states.end()), states.end());
    EXPECT_EQ(states.end() - std::ranges::find(states, "revoked"), 2) << testing::PrintToString(states);
    EXPECT_EQ(states.back(), "deleted");
    EXPECT_FALSE(world.run(row.text(0)).saving.is_due()) << row.text(0) << " says nothing about its snapshot";
  }
}

class Simulation : public Interface {
 public:
  ~Simulation() override { seeded_names = nullptr; }
  explicit Simulation(unsigned seed) : random_(seed) {
    seeded_names = &random_;
    world_.durable = one_in(2);
    world_.set([&](Policy& policy) {
      policy.durable = world_.durable;
      policy.identity.enabled = one_in(2);
      policy.pool = {static_cast<std::int64_t>(below(3)), {default_name}};
      policy.projects[default_name] = {.id = default_name, .quota = {.runs = quota_runs, .memory = quota_memory}};
    });
    world_.add_node();
    world_.add_node();
    world_.at = [this](const std::string& point, bool open) { disturb(point, open); };
  }

  void run() {
    for (int step = 0; step < 50; ++step) {
      Node& node = any_node();
      if (world_.crashes([&] { act(node); })) {
        depth_ = 0;
        world_.kill(node);
        world_.add_node();
      }
    }
    expect_nothing_leaks(world_);
    for (const auto& [id, deadline] : acknowledged_) {
      const Run run = world_.run(id);
      EXPECT_TRUE(run.ending.value_or(Ending()).reason != end_reason::deadline || run.ended_at >= deadline);
    }
  }

  std::string trace() {
    return world_.query("SELECT group_concat(time || type || run || data) FROM events").at(0).text(0);
  }

  /// What happened, to show that the schedules reach what they are meant to.
  void tally(std::map<std::string, std::int64_t>& totals) {
    totals["stopped in a stall"] += stopped_in_stalls_;
    for (const auto& row : world_.query("SELECT type || ' ' || COALESCE(data ->> 'end_reason', data ->> 'state', ''), "
                                        "COUNT(*) FROM events GROUP BY 1")) {
      totals[row.text(0)] += row.integer(1);
    }
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  Node& any_node() { return *world_.nodes.at(below(world_.nodes.size())); }

  // NOLINTNEXTLINE(misc-no-recursion): `depth_` bounds it.
  void disturb(const std::string& point, bool open) {
    if (point == "write done") check_store();
    if (world_.stalled) return;
    if (depth_ == 0 && one_in(150)) world_.crash();
    if (one_in(40)) throw Error(code::unavailable, point + " failed");
    if (depth_ == 0 && (point == "read" || point == "write") && one_in(60)) return stall_the_store();
    if (!open || depth_ >= 2 || !one_in(4)) return;
    ++depth_;
    act(any_node());
    --depth_;
  }

  // The store's call blocks. Meanwhile each run at work is ended or passes its deadline, and must stop within a second.
  void stall_the_store() {
    std::vector<std::pair<Node*, Run>> working;
    for (const auto& node : world_.nodes) {
      for (const auto& [name, box] : world_.boxes) {
        const auto run = node->runs.drives(box.run) ? node->runs.find_driven(box.run) : std::nullopt;
        const bool at_work = run && run->sandbox == name && takes_work(run->state) && !run->ending;
        if (at_work && box.sandbox.running) working.emplace_back(node.get(), *run);
      }
    }
    const auto stop = [this, working, by_deadline = one_in(2)] {
      for (const auto& [node, run] : working) {
        node->runs.try_record(run.id, {"stalled", Json::object()});
        if (by_deadline) {
          world_.time = std::max(world_.time, run.expires_at);
        } else {
          node->runs.end(run.id, {end_reason::requested});
        }
      }
      stops_returned_ = true;
    };
    const auto tick = [this] {
      world_.time += 300ms;
      for (const auto& node : world_.nodes) node->runs.tick();
    };
    const auto check = [this, working] {
      EXPECT_TRUE(stops_returned_) << "a call that stops a run waits for the store";
      for (const auto& [node, run] : working) {
        EXPECT_THAT(node->denied, testing::Contains(run.id)) << "it is not revoked while the store is stalled";
        EXPECT_TRUE(world_.boxes.at(run.sandbox).halted) << run.id << " is not killed while the store is stalled";
        EXPECT_GT(node->runs.census()[run.state], 0);
        ++stopped_in_stalls_;
      }
    };
    stops_returned_ = false;
    world_.stall({stop, tick, tick, tick, check});
  }

  void check_store() {
    const sql::Row row =
        world_
            .query(
                "SELECT COUNT(*), COALESCE(SUM(memory), 0), (SELECT COUNT(*) - COUNT(DISTINCT address) FROM epochs"
                " WHERE state = 'live') FROM runs WHERE ended_at = 0")
            .at(0);
    EXPECT_LE(row.integer(0), quota_runs);
    EXPECT_LE(row.integer(1), quota_memory);
    EXPECT_EQ(row.integer(2), 0) << "an address has two live epochs";
  }

  Box* any_box() {
    auto& boxes = world_.boxes;
    return boxes.empty() ? nullptr
                         : &std::next(boxes.begin(), static_cast<std::ptrdiff_t>(below(boxes.size())))->second;
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  void act(Node& node) {
    const std::string id =
        made_.empty() ? "none" : made_.at(made_.size() - 1 - below(std::min<std::size_t>(made_.size(), 3)));
    const auto memory = static_cast<std::int64_t>(1 + below(3)) * GiB;
    const std::size_t pick = below(24);
    try {
      if (pick < 4) {
        RunRequest request{.limits = {.memory = memory, .deadline = 100s}};
        if (one_in(3)) request.from.snapshot = request.save = "work";
        made_.push_back(node.runs.create(request).id);
      } else if (pick < 12) {
        for (int tasks = 0; tasks < 3; ++tasks) node.run_task(below(4));
      } else if (pick < 15) {
        world_.time += one_in(8) ? 50s : Duration(below(1500));
        node.runs.tick();
      } else if (pick < 17) {
        node.runs.reconcile();
      } else if (pick == 17) {
        node.runs.end(id, {end_reason::requested}, one_in(3) ? std::optional<std::string>("work") : std::nullopt);
      } else if (pick == 18) {
        acknowledged_[id] = node.runs.update(id, {{.memory = memory, .deadline = 100s}}, "admin").expires_at;
      } else if (pick == 19) {
        node.runs.begin_work(id, work());
        if (one_in(2)) node.finish_work(id);
      } else if (pick == 20) {
        world_.set([&](Policy& policy) { policy.templates.at(default_name).image = std::to_string(below(2)); });
      } else if (Box* box = any_box()) {
        if (pick == 21) {
          lose(*box);
        } else {
          call_gateway(node, *box);
        }
      }
    } catch (const Error& error) {
      EXPECT_TRUE(world_.crashed || error.code() != code::internal) << error.what();
    }
  }

  void lose(Box& box) {
    box.sandbox.running = false;
    if (one_in(2)) return;  // The report never comes.
    for (const auto& node : world_.nodes) node->runs.sandbox_lost({box.sandbox.name, end_reason::sandbox_lost});
  }

  // Any sandbox can warm a cache. One that has been given a run is never taken for another.
  void call_gateway(Node& node, const Box& box) {
    if (!box.sandbox.running) return;
    const auto identity = node.callers.identify(box.sandbox.address, box.key);
    EXPECT_TRUE(!identity || box.run.empty() || identity->run == box.run);
  }

  std::mt19937 random_;
  World world_;
  int depth_ = 0;
  bool stops_returned_ = false;
  std::int64_t stopped_in_stalls_ = 0;
  std::vector<std::string> made_;
  std::map<std::string, Time> acknowledged_;
};

unsigned from_environment(const char* name, unsigned fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : fallback;
}

TEST(Simulation, KeepsThePromisesThroughFaultsAndCrashes) {
  const unsigned first = from_environment("SANDMOAT_SEED", 1);
  const unsigned count = from_environment("SANDMOAT_SCHEDULES", 2000);
  std::map<std::string, std::int64_t> totals;
  std::mutex tallying;
  std::atomic<unsigned> next = first;
  const auto work_through = [&] {
    for (unsigned seed = next++; seed < first + count && !HasFailure(); seed = next++) {
      SCOPED_TRACE("SANDMOAT_SEED=" + std::to_string(seed) + " SANDMOAT_SCHEDULES=1");
      Simulation simulation(seed);
      EXPECT_NO_THROW(simulation.run());
      const std::scoped_lock lock(tallying);
      simulation.tally(totals);
    }
  };
  std::vector<std::jthread> threads(std::max(1U, std::thread::hardware_concurrency()));
  for (auto& thread : threads) thread = std::jthread(work_through);
  threads.clear();
  if (HasFailure()) return;
  for (const char* seen : {"state bound", "state identity_live", "state running", "claim.rejected ", "run.taken_over ",
                           "run.updated ", "state host_lost", "state sandbox_lost", "state start_failed",
                           "state deadline", "state requested", "stopped in a stall", "stalled ", "snapshot.failed "}) {
    EXPECT_GE(totals[seen], count / 100) << seen;
  }
}

TEST(Simulation, ASeedRepeatsItsScheduleExactly) {
  const auto trace = [](unsigned seed) {
    Simulation simulation(seed);
    simulation.run();
    return simulation.trace();
  };
  for (unsigned seed = 1; seed <= 10; ++seed) EXPECT_EQ(trace(seed), trace(seed));
  EXPECT_NE(trace(1), trace(2));
}

// Fills the pool, claims from it, makes a run on demand, and ends both.
void live_a_life(World& world, Node& node) {
  world.pass();
  for (const std::string& id : {node.start_run(), node.start_run()}) node.runs.end(id, {end_reason::requested});
  world.pass();
}

TEST(Recovery, AHostKilledAfterAnyStepLeavesEachSandboxOwnedOrRemoved) {
  for (const int variant : {0, 1, 2, 3}) {
    int step = 0;
    for (bool crashed = true; crashed && !HasFailure(); ++step) {
      SCOPED_TRACE("variant " + std::to_string(variant) + ", step " + std::to_string(step));
      World world;
      world.durable = variant / 2 == 1;
      world.set([&](Policy& policy) {
        policy.identity.enabled = variant % 2 == 1;
        policy.pool = {1, {default_name}};
      });
      Node& node = world.add_node();
      world.at = [&world, left = std::make_shared<int>(step)](const std::string& /*point*/, bool /*open*/) {
        if ((*left)-- == 0) world.crash();
      };
      crashed = world.crashes([&] { live_a_life(world, node); });
      world.kill(node);
      world.fail_once("nothing");
      world.set([](Policy& policy) { policy.pool.size = 0; });
      Node& next = world.add_node();
      next.runs.reconcile();
      world.pass();
      for (const auto& [name, box] : world.boxes) EXPECT_TRUE(takes_work(next.runs.driven(box.run).state)) << name;
      EXPECT_TRUE(world.durable || world.boxes.empty());
      expect_nothing_leaks(world);
    }
    EXPECT_GT(step, 40);
  }
}

}  // namespace
}  // namespace sandmoat::core
