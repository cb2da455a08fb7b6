#include "tests/core/world.hpp"

#include <sqlite3.h>

#include "core/json.hpp"
#include "sqlite-store/connection.hpp"

namespace sandmoat::core {
namespace {

class SharedDatabase : public sql::Database {
 public:
  explicit SharedDatabase(World& world) : world_(world) {}

  void read(const Work& work) override {
    world_.reach("read", false);
    world_.reach_store();
    work(*world_.connection);
  }
  void write(const sql::WriteOptions& /*options*/, const Work& work) override {
    world_.reach("write", false);
    world_.reach_store();
    world_.connection->execute("BEGIN");
    try {
      work(*world_.connection);
    } catch (...) {
      world_.connection->execute("ROLLBACK");
      throw;
    }
    world_.connection->execute("COMMIT");
    world_.reach("write done", false);
  }
  [[nodiscard]] std::string serial_type() const override { return "INTEGER PRIMARY KEY AUTOINCREMENT"; }
  bool has_table(sql::Connection& connection, const std::string& name) override {
    return !connection.select(sql::Query("SELECT name FROM sqlite_master WHERE name = ?", {name})).empty();
  }
  void join(const std::string& /*host*/) override {}
  bool is_alive(const std::string& host) override {
    return std::ranges::any_of(world_.nodes, [&](const auto& node) { return node->host_id == host; });
  }

 private:
  World& world_;
};

}  // namespace

Note work() { return {"work", Json::object()}; }

World::World() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    ::sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);  // It would put one lock around the allocations of every thread.
    work();  // The first note of a process draws random bytes, which must not come out of a seeded schedule.
  });
  connection = std::make_unique<sqlite::SqliteConnection>(":memory:");
  policy.set({.templates = {{default_name, {}}}});
}

World::~World() = default;

Node& World::add_node() {
  const auto before = std::exchange(at, [](const std::string& /*point*/, bool /*open*/) {});
  Node& node = *nodes.emplace_back(std::make_unique<Node>(*this, "host-" + std::to_string(++serial)));
  at = before;
  return node;
}

void World::reach(const std::string& point, bool open) {
  if (crashed) throw Crash();
  at(point, open);
}

void World::crash() {
  crashed = true;
  throw Crash();
}

bool World::crashes(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    if (!crashed) throw;
  }
  return crashed;
}

void World::kill(Node& node) {
  crashed = false;
  for (auto& [name, box] : boxes) {
    if (!durable && box.host == node.host_id) box.sandbox.running = false;
  }
  std::erase_if(nodes, [&](const auto& other) { return other.get() == &node; });
}

void World::pass(Duration duration) {
  time += duration;
  for (const auto& node : nodes) {
    node->runs.tick();
    while (node->run_task()) {
    }
  }
}

void World::set(const std::function<void(Policy&)>& change) {
  Policy changed = *policy.get();
  change(changed);
  policy.set(std::move(changed));
}

// It gets the first address that no running sandbox has, so addresses are reused as early as they can be.
Box& World::add_box(const std::string& name, const std::string& project, const std::string& host) {
  std::string address;
  for (int last = 1; address.empty(); ++last) {
    const std::string candidate = "10.0.0." + std::to_string(last);
    const auto has_it = [&](const auto& entry) {
      return entry.second.sandbox.running && entry.second.sandbox.address == candidate;
    };
    if (std::ranges::none_of(boxes, has_it)) address = candidate;
  }
  Box& box = boxes[name] = {
      .sandbox = {name, "uid-" + std::to_string(++serial), address, "gateway", {project, "owner-" + name}, true},
      .host = host};
  tokens[token_of(box)] = {name, box.sandbox.uid, {broker_name}};
  return box;
}

std::vector<sql::Row> World::query(const std::string& text) { return connection->select(sql::Query(text)); }

Run World::run(const std::string& id) {
  const sql::Row row = query("SELECT project, host, state, document FROM runs WHERE id = '" + id + "'").at(0);
  return from_record(
      {.id = id, .project = row.text(0), .host = row.text(1), .state = row.text(2), .document = row.text(3)});
}

std::vector<std::string> World::states(const std::string& id) {
  std::vector<std::string> seen;
  for (const auto& row :
       query("SELECT data ->> 'state' FROM events WHERE run = '" + id + "' AND type = 'state' ORDER BY seq")) {
    seen.push_back(row.text(0));
  }
  return seen;
}

void World::fail_once(const std::string& point) {
  at = [point, armed = std::make_shared<bool>(true)](const std::string& reached, bool /*open*/) {
    if (reached == point && std::exchange(*armed, false)) throw Error(code::unavailable, point + " failed");
  };
}

void World::stall(std::deque<std::function<void()>> steps) { stall_steps = std::move(steps); }

void World::reach_store() {
  if (!stalled && stall_steps.empty()) return;
  const bool first = !std::exchange(stalled, true);
  while (!stall_steps.empty()) {
    if (std::ranges::any_of(nodes, [](const auto& node) { return node->run_task(); })) continue;
    const std::function<void()> step = std::move(stall_steps.front());
    stall_steps.pop_front();
    step();
  }
  if (!first) throw Error(code::unavailable, "the store timed out");
  stalled = false;
}

Node::Node(World& in, const std::string& name)
    : world(in), host_id(name), store(std::make_unique<SharedDatabase>(in)) {}

std::string Node::start_run(const RunRequest& request) {
  std::string id = runs.create(request).id;
  while (run_task()) {
  }
  return id;
}

// A brief wait gives the host's tasks their turn, unless the store has stalled: then its time runs out. A long one is
// only ever for a write that has stalled.
bool Node::wait(std::unique_lock<std::mutex>& lock, std::condition_variable_any& /*condition*/, Duration limit,
                const std::function<bool()>& done, const std::stop_token& /*stop*/) {
  const bool brief = limit <= record_wait;
  while (!done()) {
    if (brief && (world.stalled || tasks.empty())) return false;
    lock.unlock();
    if (brief) {
      run_task();
    } else {
      if (!world.stalled) throw std::logic_error("it waits for a write that nobody makes");
      world.reach_store();
    }
    lock.lock();
  }
  return true;
}

void Node::finish_work(const std::string& id) {
  runs.finish_work(id, Outcome::succeeded);
  runs.record_finish(id, work());
}

bool Node::run_task(std::size_t index) {
  if (tasks.empty()) return false;
  const auto at = tasks.begin() + static_cast<std::ptrdiff_t>(index % tasks.size());
  const std::function<void()> task = std::move(*at);
  tasks.erase(at);
  task();
  if (world.crashed) throw Crash();
  return true;
}

Box& Node::living(const std::string& name, const std::stop_token& stop) {
  const auto found = world.boxes.find(name);
  if (stop.stop_requested() || found == world.boxes.end() || !found->second.sandbox.running) {
    throw Error(code::sandbox_failed, "the sandbox is gone");
  }
  return found->second;
}

Sandbox Node::create(const SandboxSpec& spec, const std::stop_token& stop) {
  world.reach("create", true);
  EXPECT_FALSE(world.boxes.contains(spec.name));
  Box& box = world.add_box(spec.name, spec.project, host_id);
  box.resources = spec.resources;
  box.sandbox.has_sidecar = spec.sidecar.has_value();
  if (spec.sidecar && !spec.sidecar->bootstrap.empty()) deliver(spec.name, spec.sidecar->bootstrap, stop);
  world.reach("create done", true);
  return living(spec.name, stop).sandbox;
}

std::vector<std::string> Node::list() {
  world.reach("list", true);
  std::vector<std::string> names;
  names.reserve(world.boxes.size());
  for (const auto& [name, box] : world.boxes) names.push_back(name);
  world.reach("list done", true);
  return names;
}

std::optional<Sandbox> Node::inspect(const std::string& name) {
  world.reach("inspect", true);
  const auto found = world.boxes.find(name);
  return found == world.boxes.end() ? std::nullopt : std::optional(found->second.sandbox);
}

std::optional<TokenReview> Node::review(const std::string& token) {
  world.reach("review", true);
  const auto found = world.tokens.find(token);
  return found == world.tokens.end() ? std::nullopt : std::optional(found->second);
}

void Node::assign(const std::string& name, const Labels& labels, std::optional<Time> /*hard_deadline*/) {
  world.reach("label", true);
  living(name, {}).sandbox.labels = labels;
  world.reach("label done", true);
}

void Node::resize(const std::string& name, const Resources& resources) {
  world.reach("resize", false);
  living(name, {}).resources = resources;
}

std::optional<Usage> Node::usage(const std::string& name) {
  const auto found = world.boxes.find(name);
  return found == world.boxes.end() || !found->second.sandbox.running ? std::nullopt : found->second.usage;
}

void Node::remove(const std::string& name) {
  world.reach("remove", true);
  EXPECT_THAT(world.query("SELECT id FROM runs WHERE ended_at = 0 AND document ->> 'sandbox' = '" + name +
                          "' UNION ALL " + "SELECT run FROM epochs WHERE state = 'live' AND sandbox = '" + name + "'"),
              testing::IsEmpty())
      << name << " is removed before it is revoked";
  world.boxes.erase(name);
  world.reach("remove done", true);
}

void Node::warm(const Sandbox& sandbox, const Template& base, const Prepared& prepared,
                const std::vector<Model>& /*models*/, bool /*pooled*/, const std::stop_token& stop) {
  world.reach("warm", true);
  living(sandbox.name, stop).built_from = base;
  living(sandbox.name, stop).prepared = prepared;
}

void Node::check(const std::string& sandbox, const std::stop_token& stop) {
  world.reach("check", true);
  living(sandbox, stop);
}

// The sidecar's part. It may reach any host's broker.
void Node::deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) {
  world.reach("deliver", true);
  const Box box = living(sandbox, stop);
  const Lease lease =
      world.nodes.back()->broker.attest({sandbox, bootstrap, World::token_of(box), box.sandbox.address});
  living(sandbox, {}).capability = lease.capability;
  world.reach("deliver done", true);
}

Workloads::Bound Node::bind(const Run& run, const Environment& /*env*/, const std::string& key,
                            const std::stop_token& stop) {
  world.reach("bind", true);
  Box& box = living(run.sandbox, stop);
  EXPECT_EQ(box.run, "") << run.sandbox << " is given to a second run";
  if (world.policy->identity.enabled) {
    EXPECT_THAT(world.query("SELECT run FROM epochs WHERE state = 'live' AND run = '" + run.id + "' AND uid = '" +
                            box.sandbox.uid + "'"),
                testing::SizeIs(1))
        << run.id << " starts before its identity is live";
  }
  box.run = run.id;
  box.key = key;
  world.reach("bind done", true);
  return {};
}

void Node::restore(const Run& run, const std::stop_token& stop) {
  world.reach("restore", true);
  EXPECT_EQ(living(run.sandbox, stop).run, "") << run.id << " gets its files after it has been given work";
}

std::string Node::save(const Run& run) {
  world.reach("save", true);
  EXPECT_EQ(living(run.sandbox, {}).run, run.id) << run.id << " is saved although it never became ready";
  EXPECT_THAT(world.states(run.id), testing::Contains("ready"));
  world.reach("save done", true);
  return "snap-of-" + run.id;
}

void Node::attach(const Run& run) {
  world.reach("attach", true);
  living(run.sandbox, {});
}

void Node::resume(const Run& run) { store.runs().events({.run = run.id, .limit = 1}); }

void Node::halt(const std::string& sandbox, bool /*readable*/) {
  world.reach("halt", true);
  living(sandbox, {}).halted = true;
}

}  // namespace sandmoat::core
