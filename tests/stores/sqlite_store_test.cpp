#include <future>
#include <random>

#include <sqlite3.h>

#include "plugins/sqlite-store/database.hpp"
#include "sql/store.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::sqlite {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A host's view of the store, in a release with these further migrations.
struct Opened {
  explicit Opened(const std::string& path, const std::vector<sql::Migration>& later = {})
      : store(std::make_unique<SqliteDatabase>(path, false, std::chrono::seconds(30)), later) {}
  sql::SqlStore store;
  RunStore& runs = store.runs();
};

std::vector<std::string> ids(const std::vector<RunRecord>& runs) {
  std::vector<std::string> found(runs.size());
  std::ranges::transform(runs, found.begin(), &RunRecord::id);
  return found;
}

RunRecord run(const std::string& id, const std::string& host = "a", const Labels& labels = {}) {
  return {.id = id, .project = "default", .host = host, .state = "ready", .document = "{}", .labels = labels};
}

class Sqlite : public testing::Test {
 protected:
  test::TemporaryFolder folder;
  std::string path = folder / "store.db";
};

TEST_F(Sqlite, TextStaysText) {
  const std::string text = "x'); DROP TABLE runs; -- $1 ? %s \xc3\xa9";
  Opened store(path);
  store.runs.insert(run("one", "a", {{"k", text}}), {}, {});
  store.runs.insert(run("two", "a", {{"k", "other"}}), {}, {});
  std::array events{Event{.type = text, .run = "one", .data = text}};
  store.runs.append(events);
  EXPECT_THAT(ids(store.runs.list({.labels = {{"k", text}}})), ElementsAre("one"));
  EXPECT_EQ(store.runs.events({.types = {text}}).events.at(0).data, text);
  EXPECT_THAT(test::failure_of([&] { store.runs.find(std::string("one\0x", 5)); }), HasSubstr("NUL"));
}

TEST_F(Sqlite, EventsAreFoundByHostAndTime) {
  Opened store(path);
  const auto at = [](int milliseconds) { return Time(Duration(milliseconds)); };
  std::array events{Event{.time = at(1), .host = "a.test"}, Event{.time = at(2), .host = "b.test"},
                    Event{.time = at(3), .host = "a.test"}};
  store.runs.append(events);
  const auto is = [&](std::size_t index) { return testing::Field(&Event::seq, events.at(index).seq); };
  EXPECT_THAT(store.runs.events({.host = "a.test"}).events, ElementsAre(is(0), is(2)));
  EXPECT_THAT(store.runs.events({.since = at(2), .until = at(3)}).events, ElementsAre(is(1)));
}

// Counts the steps that SQLite's virtual machine takes for reads.
struct CountingDatabase : SqliteDatabase {
  explicit CountingDatabase(const std::string& path) : SqliteDatabase(path, false, std::chrono::seconds(30)) {}
  void read(const Work& work) override {
    SqliteDatabase::read([&](sql::Connection& connection) {
      sqlite3* handle = static_cast<SqliteConnection&>(connection).handle();
      const auto count = [](void* total) {
        ++*static_cast<int*>(total);
        return 0;
      };
      ::sqlite3_progress_handler(handle, 1, count, &steps);
      const ScopeGuard stop([&] { ::sqlite3_progress_handler(handle, 0, nullptr, nullptr); });
      work(connection);
    });
  }
  int steps = 0;
};

TEST_F(Sqlite, NoQueryOfTheAuditTrailReadsTheEventsThatItDoesNotWant) {
  auto owned = std::make_unique<CountingDatabase>(path);
  CountingDatabase& database = *owned;
  sql::SqlStore store(std::move(owned));
  const auto at = [](int milliseconds) { return Time(Duration(milliseconds)); };
  const auto add_common_events = [&](std::int64_t time) {
    database.change(
        sql::Query("WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 10000)"
                   " INSERT INTO events (time, type, project, run, turn, actor, origin, host, data)"
                   " SELECT ?, 'common', 'busy', 'one', 'long', '', '', 'common.test', '{}' FROM counter",
                   {time}));
  };
  add_common_events(1);
  std::array rare{
      Event{.time = at(2), .type = "rare", .project = "busy", .run = "one", .turn = "short", .host = "rare.test"},
      Event{.time = at(2), .type = "common", .project = "quiet", .run = "two", .host = "common.test"}};
  store.runs().append(rare);
  add_common_events(3);

  const std::vector<EventQuery> queries{{.run = "one", .turn = "short"},
                                        {.run = "one", .turn = "short", .types = {"rare", "common"}},
                                        {.run = "two", .types = {"common"}},
                                        {.project = "quiet"},
                                        {.project = "quiet", .types = {"common"}},
                                        {.project = "busy", .types = {"rare", "other"}},
                                        {.project = "quiet", .host = "common.test"},
                                        {.project = "busy", .host = "rare.test"},
                                        {.host = "rare.test", .types = {"rare", "common"}},
                                        {.types = {"rare"}},
                                        {.types = {"rare", "common"}, .limit = 1},
                                        {.project = "busy", .since = at(2), .until = at(3)},
                                        {.since = at(2), .until = at(3), .limit = 1}};
  for (int number = 0; const EventQuery& query : queries) {
    database.steps = 0;
    EXPECT_EQ(store.runs().events(query).events.size(), 1) << "query " << number;
    EXPECT_THAT(database.steps, testing::AllOf(testing::Gt(0), testing::Lt(1000))) << "query " << number;
    ++number;
  }
  const std::int64_t cursor = store.runs().news(std::nullopt).cursor;
  database.steps = 0;
  EXPECT_THAT(store.runs().news(cursor - 1).sources, ElementsAre(EventSource{"busy", "one"}));
  EXPECT_LT(database.steps, 1000);
}

TEST_F(Sqlite, PagesWithinTwoTimesHaveEveryEventThoughTheClocksDisagree) {
  Opened store(path);
  std::mt19937 dice(1);
  std::vector<Event> events(20'000);
  for (std::int64_t i = 0; Event & event : events) event.time = Time(Duration(++i + std::int64_t(dice() % 3000)));
  store.runs.append(events);
  EventQuery query{.since = Time(Duration(8000)), .until = Time(Duration(17'000)), .limit = 1000};
  std::erase_if(events, [&](const Event& event) { return event.time < query.since || event.time >= query.until; });
  std::vector<Event> found;
  for (bool more = true; more;) {
    EventPage page = store.runs.events(query);
    std::ranges::move(page.events, std::back_inserter(found));
    query.after = page.cursor;
    more = page.more;
  }
  EXPECT_TRUE(std::ranges::equal(found, events, {}, &Event::seq, &Event::seq));
}

TEST_F(Sqlite, ASlowReadHoldsUpNeitherAWriteNorAnotherRead) {
  auto owned = std::make_unique<SqliteDatabase>(path, false, std::chrono::seconds(30));
  SqliteDatabase& database = *owned;
  sql::SqlStore store(std::move(owned));
  for (int i = 0; i < 100; ++i) store.runs().find("one");  // The first reads may borrow the writer's connection.
  database.read([&](sql::Connection& /*outer*/) {
    database.read([&](sql::Connection& /*inner*/) {
      store.runs().insert(run("one"), {}, {});
      EXPECT_TRUE(store.runs().find("one"));
    });
  });
}

TEST_F(Sqlite, AWriteIsAllOrNothing) {
  Opened store(path);
  std::array events{Event{.type = "good"}, Event{.type = std::string("b\0d", 3)}};
  EXPECT_NE(test::failure_of([&] { store.runs.insert(run("one"), events, {}); }), "no error");
  EXPECT_THAT(store.runs.list({}), IsEmpty());
  EXPECT_THAT(store.runs.events({}).events, IsEmpty());
}

TEST_F(Sqlite, OnlyADeadHostsRunsAreAdoptedAndOnlyOnce) {
  const auto owner_after_adoption = [](Opened& store, const std::string& host) {
    store.runs.adopt_orphans(host);
    return store.runs.list({}).at(0).host;
  };
  Opened b(path);
  Opened c(path);
  b.runs.join("b");
  {
    Opened a(path);
    a.runs.join("a");
    a.runs.insert(run("one"), {}, {});
    EXPECT_EQ(owner_after_adoption(b, "b"), "a");
  }
  EXPECT_EQ(owner_after_adoption(b, "b"), "b");
  EXPECT_EQ(owner_after_adoption(c, "c"), "b");
  EXPECT_FALSE(c.runs.update(run("one", "a"), {}, {}));
  EXPECT_TRUE(b.runs.update(run("one", "b"), {}, {}));
}

TEST_F(Sqlite, HostsThatOpenANewStoreAtOnceMigrateItOnce) {
  std::vector<std::future<void>> hosts(8);
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    hosts[i] = std::async(std::launch::async, [&, i] { Opened(path).runs.insert(run(std::to_string(i)), {}, {}); });
  }
  for (auto& host : hosts) host.get();
  EXPECT_EQ(Opened(path).runs.list({}).size(), hosts.size());
}

TEST_F(Sqlite, AHostThatIsStuckInItsSetUpHoldsNoOtherForEver) {
  Fd stuck(::open((path + "-hosts").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const flock first_byte{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
  ASSERT_EQ(::fcntl(stuck.get(), F_OFD_SETLK, &first_byte), 0);
  const auto open = [&] { const sql::SqlStore store(std::make_unique<SqliteDatabase>(path, false, Duration(50))); };
  EXPECT_THAT(test::failure_of(open), HasSubstr("another host has it locked"));
  stuck.reset();
  EXPECT_THAT(Opened(path).runs.list({}), IsEmpty());
}

TEST_F(Sqlite, NeighbouringReleasesShareAStore) {
  Opened older(path);
  older.runs.insert(run("before"), {}, {});
  Opened newer(path, {{{"ALTER TABLE runs ADD COLUMN extra TEXT NOT NULL DEFAULT ''"}, 1, "0.1.0"}});
  older.runs.insert(run("during"), {}, {});
  Opened(path).runs.insert(run("restarted"), {}, {});
  EXPECT_THAT(ids(newer.runs.list({})), ElementsAre("restarted", "during", "before"));
}

TEST_F(Sqlite, AnOlderReleaseRefusesALaterFormatAndLeavesItUntouched) {
  Opened(path, {{{"ALTER TABLE runs RENAME TO tasks"}, 99, "7.0.0"}}).runs.append({});
  const std::string before = folder.read("store.db") + folder.read("store.db-wal");
  EXPECT_THAT(test::failure_of([&] { const Opened older(path); }), HasSubstr("needs sandmoat 7.0.0 or later"));
  EXPECT_TRUE(folder.read("store.db") + folder.read("store.db-wal") == before);
}

TEST_F(Sqlite, AMigrationThatFailsChangesNothing) {
  Opened(path).runs.insert(run("one"), {}, {});
  EXPECT_THAT(test::failure_of([&] { const Opened newer(path, {{{"DELETE FROM runs", "NONSENSE"}, 99, "7.0.0"}}); }),
              HasSubstr("NONSENSE"));
  EXPECT_THAT(ids(Opened(path).runs.list({})), ElementsAre("one"));
}

}  // namespace
}  // namespace sandmoat::sqlite
