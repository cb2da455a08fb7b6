#include "database.hpp"

#include <sandmoat/scope_guard.hpp>

#include "listener.hpp"

namespace sandmoat::postgres {
namespace {

constexpr std::int64_t write_lock = 0x73616e646d6f6174;  // "sandmoat"

}  // namespace

// One lock orders all writes. So a quota's check and its write are one step, and events are committed in the order of
// their numbers, on which a reader's cursor rests.
void PostgresDatabase::write(const Work& work) {
  pool_.use(
      [](sql::Connection& connection) {
        connection.execute("BEGIN");
        connection.select(sql::Query("SELECT pg_advisory_xact_lock(?)::text", {write_lock}));
      },
      [&](sql::Connection& connection) {
        work(connection);
        connection.execute("COMMIT");
      });
}

// Every value of `synchronous_commit` but "off" waits for the primary's disk, and is the operator's choice.
void PostgresDatabase::write_with(const sql::WriteOptions& options, const Work& work) {
  write([&](sql::Connection& connection) {
    if (options.sync) {
      connection.execute(
          "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'");
    }
    work(connection);
  });
}

// Unlike `to_regclass`, the view does not answer from a cache that another host's migration has outdated.
bool PostgresDatabase::has_table(sql::Connection& connection, const std::string& name) {
  return !connection
              .select(
                  sql::Query("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?", {name}))
              .empty();
}

std::vector<std::string> PostgresDatabase::own_schema(int format) const {
  if (format == 1) return {Leases::table};
  if (format == 3) return {"CREATE INDEX projects_bytewise ON projects (" + bytewise("id") + ")"};
  return {};
}

// The payload is ".RUN PROJECT" for new events, and "!RUN" for a run that has changed.
void PostgresDatabase::announce(sql::Connection& connection, const EventSource& source, bool changed) {
  connection.select(sql::Query("SELECT pg_notify(?, ?)::text", {channel, "." + source.run + " " + source.project}));
  if (changed) connection.select(sql::Query("SELECT pg_notify(?, ?)::text", {channel, "!" + source.run}));
}

ScopeGuard PostgresDatabase::watch(Store::Watcher watcher) {
  const auto listener =
      std::make_shared<std::jthread>(listen(address_, host_, [watcher = std::move(watcher)](const std::string& news) {
        if (news.empty()) return;
        const std::size_t space = news.find(' ', 1);
        watcher(space == std::string::npos ? "" : news.substr(space + 1), news.substr(1, space - 1),
                news.front() == '!');
      }));
  return ScopeGuard([listener] { *listener = {}; });
}

}  // namespace sandmoat::postgres
