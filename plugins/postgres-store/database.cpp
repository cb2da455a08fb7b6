#include "database.hpp"

#include <algorithm>

#include "sql/events.hpp"
#include "sql/migrations.hpp"

namespace sandmoat::postgres {
namespace {

// Every write shares this advisory lock, which spells "sandmoat". A migration holds it alone, and so does each write of
// release 0.1.0.
constexpr const char* store_lock = "8314047764714447220";

// A floor is in the low 48 bits of its lock's key. The rest is this tag, which tells apart the stores that have
// different schemas in one database.
constexpr const char* floor_tag = "('events'::regclass::oid::bigint % 32767 + 1)";

// How long a reader of all events waits for the writes in flight, so that it sees those that have returned.
constexpr std::chrono::seconds settling_time{1};

// Takes a write's locks. It gives false if the store is out of the reach of `known_format`, or if it is being migrated
// and the caller `may_wait` not. It is a function so that it reads the format only once it has the locks.
std::string begin_write_function() {
  const std::string lock = store_lock;
  return "CREATE FUNCTION sandmoat_begin_write(known_format BIGINT, lock_name TEXT, has_events BOOLEAN,"
         " may_wait BOOLEAN) RETURNS BOOLEAN LANGUAGE plpgsql AS $body$ BEGIN"
         " IF NOT pg_try_advisory_xact_lock_shared(" +
         lock +
         ") THEN"
         " IF NOT may_wait THEN RETURN false; END IF;"
         " PERFORM pg_advisory_xact_lock_shared(" +
         lock +
         ");"
         " END IF;"
         " IF lock_name <> '' THEN PERFORM pg_advisory_xact_lock(1935765092, hashtext(lock_name)); END IF;"
         " IF has_events THEN PERFORM pg_advisory_xact_lock_shared((" +
         floor_tag +
         " << 48)"
         " + CASE WHEN is_called THEN last_value ELSE last_value - 1 END) FROM events_seq_seq; END IF;"
         " RETURN (SELECT oldest_reader <= known_format FROM sandmoat_format);"
         " END $body$";
}

}  // namespace

std::vector<std::string> PostgresDatabase::own_schema(int format) const {
  if (format == 1) return {Leases::table};
  if (format != 3) return {};
  return {"CREATE INDEX projects_bytewise ON projects (" + bytewise("id") + ")", begin_write_function()};
}

// Unlike `to_regclass`, the view does not answer from a cache that another host's migration has outdated.
bool PostgresDatabase::has_table(sql::Connection& connection, const std::string& name) {
  const sql::Query query("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?", {name});
  return !connection.select(query).empty();
}

// Building an index takes as long as the store is large, and so does waiting for another host that is building it.
void PostgresDatabase::write_alone(const Work& work) {
  PostgresConnection connection(server_);
  connection.remove_timeout();
  connection.execute("BEGIN");
  connection.execute("SELECT pg_advisory_xact_lock(" + std::string(store_lock) + ")");
  work(connection);
  connection.execute("COMMIT");
}

void PostgresDatabase::write(const sql::WriteOptions& options, const Work& work) {
  const auto begin = [&](sql::Connection& connection) {
    connection.execute("BEGIN");
    // Every write takes its locks in the order of their names, so that two cannot wait for each other.
    for (const std::string& lock : options.locks.empty() ? std::set<std::string>{""} : options.locks) {
      const sql::Query query("SELECT sandmoat_begin_write(?, ?, ?, true)",
                             {known_format(), lock, options.has_events ? 1 : 0});
      if (connection.select(query).at(0).text(0) != "t") sql::require_readable(connection, known_format());
    }
  };
  const auto finish = [&](sql::Connection& connection) {
    // Every value of `synchronous_commit` but "off" waits for the primary's disk, and is the operator's choice.
    if (options.sync) {
      connection.execute(
          "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'");
    }
    work(connection);
    connection.execute("COMMIT");
  };
  writers_.use(begin, finish, options.locks);
}

// One statement takes the locks, stores the events and commits, in one round trip. It is safe to repeat because each
// event has an id. It does not wait for a migration, which may be waiting for the table that the statement has opened.
// It also has a deadline, or a server that thaws would store events whose writer gave up long ago.
bool PostgresDatabase::try_append(const sql::WriteOptions& options, std::span<Event> events) {
  const auto lacks_id = [](const Event& event) { return event.id.empty(); };
  if (options.locks.size() != 1 || events.size() > sql::events_per_statement || std::ranges::any_of(events, lacks_id)) {
    return false;
  }
  bool appended = false;
  const auto append = [&](sql::Connection& connection) {
    const sql::Query may_write(
        "CASE WHEN clock_timestamp() < to_timestamp(CAST(? AS FLOAT8) / 1000)"
        " THEN sandmoat_begin_write(?, ?, true, false) END",
        {sql::stored(host_.now() + server_.timeout), known_format(), *options.locks.begin()});
    appended = sql::insert_events_if(connection, events, may_write);
  };
  writers_.use(append, {}, options.locks);
  return appended;
}

// The statement's snapshot is older than its view of the locks. So a write that was given a number below `newest` has
// either ended by now or shows its floor.
PostgresDatabase::Progress PostgresDatabase::progress() {
  const sql::Query query(
      "SELECT pg_is_in_recovery()::int, newest, LEAST(newest, (SELECT MIN((classid::bigint % 65536 << 32) +"
      " objid::bigint) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = " +
      std::string(floor_tag) +
      " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))"
      " FROM (SELECT COALESCE(MAX(seq), 0) AS newest FROM events) AS committed");
  const auto convert = [](const sql::Row& row) {
    if (row.integer(0) != 0) throw Error(code::unavailable, "the PostgreSQL store's address leads to a standby");
    return Progress{row.integer(1), row.integer(2)};
  };
  return select(query, convert).at(0);
}

// It holds no connection while it sleeps.
std::int64_t PostgresDatabase::await_writes_in_flight() {
  const auto give_up_at = std::chrono::steady_clock::now() + settling_time;
  auto [wanted, settled] = progress();
  for (Duration nap{1}; settled < wanted && settled != stalled_floor_; nap = std::min(2 * nap, Duration(50))) {
    if (std::chrono::steady_clock::now() >= give_up_at) {
      stalled_floor_ = settled;
      break;
    }
    std::this_thread::sleep_for(nap);
    settled = progress().settled;
  }
  return settled;
}

std::int64_t PostgresDatabase::settled_seq(const EventQuery& query) {
  if (query.run.empty() && query.project.empty()) return await_writes_in_flight();
  // A project's writes take turns, so none that is in flight has a lower number than one that is committed.
  const bool by_run = !query.run.empty();
  return number(sql::Query("SELECT COALESCE(MAX(seq), 0) FROM events WHERE 1 = 1")
                    .add_equal(by_run ? "run" : "project", by_run ? query.run : query.project));
}

ScopeGuard PostgresDatabase::watch(Store::Watcher watcher) {
  const auto listener = std::make_shared<std::jthread>(listen(server_, host_, std::move(watcher)));
  return ScopeGuard([listener] { *listener = {}; });
}

}  // namespace sandmoat::postgres
