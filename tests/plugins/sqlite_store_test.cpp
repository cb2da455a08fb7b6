#include <future>

#include "common/migrations.hpp"
#include "common/run_store.hpp"
#include "plugins/sqlite-store/database.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::sqlite {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A host's view of the store, in a release with these further migrations.
struct Opened {
  explicit Opened(const std::string& path, const std::vector<sql::Migration>& later = {}) : database(path, false) {
    auto migrations = sql::schema(database);
    migrations.insert(migrations.end(), later.begin(), later.end());
    sql::migrate(database, migrations);
  }
  SqliteDatabase database;
  sql::SqlRunStore runs{database};
};

std::vector<std::string> ids(const std::vector<RunRecord>& runs) {
  std::vector<std::string> found(runs.size());
  std::ranges::transform(runs, found.begin(), &RunRecord::id);
  return found;
}

RunRecord run(const std::string& id, const std::string& host = "a", const Labels& labels = {}) {
  return {.id = id, .project = "default", .host = host, .state = "ready", .labels = labels, .document = "{}"};
}

class Sqlite : public testing::Test {
 protected:
  test::TemporaryFolder folder;
  std::string path = folder / "store.db";
};

TEST_F(Sqlite, TextStaysText) {
  const std::string text = "x'); DROP TABLE runs; -- $1 ? %s \xc3\xa9";
  Opened store(path);
  store.runs.insert(run("one", "a", {{"k", text}}), {});
  store.runs.insert(run("two", "a", {{"k", "other"}}), {});
  std::array events{Event{.type = text, .run = "one", .data = text}};
  store.runs.append(events);
  EXPECT_THAT(ids(store.runs.list({.labels = {{"k", text}}})), ElementsAre("one"));
  EXPECT_EQ(store.runs.events({.types = {text}}).at(0).data, text);
  EXPECT_THAT(test::failure_of([&] { store.runs.find(std::string("one\0x", 5)); }), HasSubstr("NUL"));
}

TEST_F(Sqlite, AWriteIsAllOrNothing) {
  Opened store(path);
  std::array events{Event{.type = "good"}, Event{.type = std::string("b\0d", 3)}};
  EXPECT_NE(test::failure_of([&] { store.runs.insert(run("one"), events); }), "no error");
  EXPECT_THAT(store.runs.list({}), IsEmpty());
  EXPECT_THAT(store.runs.events({}), IsEmpty());
}

TEST_F(Sqlite, OnlyADeadHostsRunsAreAdoptedAndOnlyOnce) {
  Opened b(path);
  Opened c(path);
  b.runs.join("b");
  {
    Opened a(path);
    a.runs.join("a");
    a.runs.insert(run("one"), {});
    EXPECT_THAT(b.runs.adopt_orphans("b"), IsEmpty());
  }
  EXPECT_THAT(ids(b.runs.adopt_orphans("b")), ElementsAre("one"));
  EXPECT_THAT(c.runs.adopt_orphans("c"), IsEmpty());
  EXPECT_FALSE(c.runs.update(run("one", "a"), {}));
  EXPECT_TRUE(b.runs.update(run("one", "b"), {}));
}

TEST_F(Sqlite, HostsThatOpenANewStoreAtOnceMigrateItOnce) {
  std::vector<std::future<void>> hosts(8);
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    hosts[i] = std::async(std::launch::async, [&, i] { Opened(path).runs.insert(run(std::to_string(i)), {}); });
  }
  for (auto& host : hosts) host.get();
  EXPECT_EQ(Opened(path).runs.list({}).size(), hosts.size());
}

TEST_F(Sqlite, NeighbouringReleasesShareAStore) {
  Opened older(path);
  older.runs.insert(run("before"), {});
  Opened newer(path, {{{"ALTER TABLE runs ADD COLUMN extra TEXT NOT NULL DEFAULT ''"}, 1, "0.1.0"}});
  older.runs.insert(run("during"), {});
  Opened(path).runs.insert(run("restarted"), {});
  EXPECT_THAT(ids(newer.runs.list({})), ElementsAre("restarted", "during", "before"));
}

TEST_F(Sqlite, AnOlderReleaseRefusesALaterFormatAndLeavesItUntouched) {
  Opened(path, {{{"ALTER TABLE runs RENAME TO tasks"}, 99, "7.0.0"}}).runs.append({});
  const std::string before = folder.read("store.db") + folder.read("store.db-wal");
  EXPECT_THAT(test::failure_of([&] { const Opened older(path); }), HasSubstr("needs sandmoat 7.0.0 or later"));
  EXPECT_TRUE(folder.read("store.db") + folder.read("store.db-wal") == before);
}

TEST_F(Sqlite, AMigrationThatFailsChangesNothing) {
  Opened(path).runs.insert(run("one"), {});
  EXPECT_THAT(test::failure_of([&] { const Opened newer(path, {{{"DELETE FROM runs", "NONSENSE"}, 99, "7.0.0"}}); }),
              HasSubstr("NONSENSE"));
  EXPECT_THAT(ids(Opened(path).runs.list({})), ElementsAre("one"));
}

}  // namespace
}  // namespace sandmoat::sqlite
