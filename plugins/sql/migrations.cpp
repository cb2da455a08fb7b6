#include "sql/migrations.hpp"

#include <algorithm>

namespace sandmoat::sql {

std::vector<Migration> schema(const Database& database) {
  const std::string serial = database.serial_type();
  const std::string type = database.bytewise("type");
  std::vector<Migration> migrations{
      {.statements =
           {
               "CREATE TABLE runs (position " + serial +
                   ", id TEXT NOT NULL UNIQUE, project TEXT NOT NULL, host TEXT NOT NULL, state TEXT NOT NULL,"
                   " finished BIGINT NOT NULL, cpu_millis BIGINT NOT NULL, memory BIGINT NOT NULL,"
                   " created_at BIGINT NOT NULL, ended_at BIGINT NOT NULL, input_tokens BIGINT NOT NULL DEFAULT 0,"
                   " output_tokens BIGINT NOT NULL DEFAULT 0, document TEXT NOT NULL)",
               "CREATE TABLE daily_tokens (project TEXT NOT NULL, day BIGINT NOT NULL, tokens BIGINT NOT NULL,"
               " PRIMARY KEY (project, day))",
               "CREATE INDEX runs_by_project ON runs (project, position)",
               "CREATE INDEX runs_by_start ON runs (created_at)",
               "CREATE INDEX runs_unfinished ON runs (position) WHERE finished = 0",
               "CREATE TABLE run_labels (run TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,"
               " run_project TEXT NOT NULL, run_position BIGINT NOT NULL, PRIMARY KEY (run, name))",
               "CREATE INDEX run_labels_by_value ON run_labels (name, value, run_position)",
               "CREATE INDEX run_labels_by_project ON run_labels (run_project, name, value, run_position)",
               "CREATE TABLE events (seq " + serial +
                   ", time BIGINT NOT NULL, type TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL,"
                   " turn TEXT NOT NULL, actor TEXT NOT NULL, origin TEXT NOT NULL, host TEXT NOT NULL, data TEXT NOT "
                   "NULL)",
               "CREATE INDEX events_by_run ON events (run, seq)",
               "CREATE TABLE reservations (sandbox TEXT PRIMARY KEY, host TEXT NOT NULL, project TEXT NOT NULL,"
               " template TEXT NOT NULL)",
               "CREATE TABLE epochs (bootstrap_hash TEXT PRIMARY KEY, run TEXT NOT NULL, project TEXT NOT NULL,"
               " sandbox TEXT NOT NULL, state TEXT NOT NULL, expires_at BIGINT NOT NULL, uid TEXT NOT NULL,"
               " address TEXT NOT NULL, token_hash TEXT NOT NULL, revoked_at BIGINT NOT NULL)",
               "CREATE UNIQUE INDEX one_live_epoch ON epochs (address) WHERE state = 'live'",
               "CREATE INDEX epochs_by_address ON epochs (address, revoked_at)",
               "CREATE INDEX epochs_by_run ON epochs (run)",
               "CREATE TABLE projects (id TEXT PRIMARY KEY, document TEXT NOT NULL)",
               "CREATE TABLE api_keys (hash TEXT PRIMARY KEY, id TEXT NOT NULL, project TEXT NOT NULL,"
               " name TEXT NOT NULL, created_at BIGINT NOT NULL, expires_at BIGINT NOT NULL)",
               "CREATE TABLE receipts (id TEXT PRIMARY KEY, expires_at BIGINT NOT NULL, document TEXT NOT NULL)",
               "CREATE INDEX receipts_by_expiry ON receipts (expires_at)",
               "CREATE TABLE store (id TEXT NOT NULL)",
               "CREATE TABLE host_addresses (host TEXT PRIMARY KEY, address TEXT NOT NULL)",
           },
       .oldest_reader = 1,
       .oldest_release = "0.1.0"},
      {.statements =
           {
               "CREATE INDEX events_by_turn ON events (run, turn, seq) WHERE turn <> ''",
               "CREATE TABLE write_checks (count BIGINT NOT NULL)",
               "INSERT INTO write_checks VALUES (0)",
               // Nobody knows how long the records of the first format were meant to be kept. So runs that were made
               // before `spared_before`, and events up to `spared_seq`, are not pruned until a retention is set.
               "CREATE TABLE retention (length BIGINT NOT NULL, set_by_server BIGINT NOT NULL,"
               " spared_before BIGINT NOT NULL, spared_seq BIGINT NOT NULL)",
               "INSERT INTO retention SELECT 0, 0, COALESCE(MAX(time) + 1, 0), COALESCE(MAX(seq), 0) FROM events",
               "CREATE TABLE project_starts (project TEXT PRIMARY KEY, generation BIGINT NOT NULL,"
               " run_position BIGINT NOT NULL, event_seq BIGINT NOT NULL)",
               "INSERT INTO project_starts SELECT project, 1, 0, MAX(seq) FROM events"
               " WHERE run = '' AND type = 'project.deleted' GROUP BY project",
               "UPDATE project_starts SET run_position = (SELECT COALESCE(MAX(position), 0) FROM runs"
               " WHERE runs.project = project_starts.project"
               " AND EXISTS (SELECT 1 FROM events WHERE run = runs.id AND seq <= project_starts.event_seq))",
           },
       .oldest_reader = 1,
       .oldest_release = "0.1.0"},
      {.statements =
           {
               "ALTER TABLE events ADD COLUMN id TEXT NOT NULL DEFAULT ''",
               "CREATE UNIQUE INDEX events_by_id ON events (id) WHERE id <> ''",
               "CREATE INDEX events_by_project ON events (project, seq) WHERE project <> ''",
               "CREATE INDEX events_by_type ON events (" + type + ", seq)",
               "CREATE INDEX events_by_project_type ON events (project, " + type + ", seq)",
               "CREATE INDEX events_by_host ON events (host, seq) WHERE host <> ''",
               "CREATE INDEX events_by_project_host ON events (project, host, seq) WHERE host <> ''",
               "CREATE INDEX events_by_time ON events (time, seq)",
               "CREATE INDEX api_keys_by_project ON api_keys (project)",
               // `begins` and `ends` are an answer's place in bytes, if its project's answers are laid end to end.
               "CREATE TABLE answers (receipt TEXT PRIMARY KEY, project TEXT NOT NULL, begins BIGINT NOT NULL,"
               " ends BIGINT NOT NULL, expires_at BIGINT NOT NULL, body TEXT NOT NULL)",
               "CREATE INDEX answers_by_project ON answers (project, begins)",
               "CREATE INDEX answers_by_expiry ON answers (expires_at)",
           },
       .oldest_reader = 1,
       .oldest_release = "0.1.0"},
      {.statements =
           {
               "CREATE TABLE kept (position " + serial +
                   ", id TEXT NOT NULL UNIQUE, project TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,"
                   " run TEXT NOT NULL, host TEXT NOT NULL, state TEXT NOT NULL, size BIGINT NOT NULL,"
                   " created_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, document TEXT NOT NULL)",
               "CREATE INDEX kept_by_kind ON kept (kind, position)",
               "CREATE INDEX kept_by_project ON kept (project, kind, position)",
               "CREATE INDEX kept_by_name ON kept (project, kind, name, position)",
               "CREATE INDEX kept_by_run ON kept (run, kind, position)",
               "CREATE INDEX kept_sizes ON kept (project, state, expires_at, size)",
               "CREATE INDEX kept_by_expiry ON kept (expires_at) WHERE expires_at > 0",
               "CREATE INDEX kept_unsettled ON kept (position) WHERE state <> 'ready'",
               // The sum of the sizes of a project's ready items, of which it may have millions.
               "CREATE TABLE kept_totals (project TEXT PRIMARY KEY, size BIGINT NOT NULL)",
           },
       .oldest_reader = 1,
       .oldest_release = "0.1.0"},
      {.statements =
           {
               "CREATE TABLE sink_cursors (sink TEXT PRIMARY KEY, host TEXT NOT NULL, seq BIGINT NOT NULL,"
               " seen_at BIGINT NOT NULL)",
           },
       .oldest_reader = 1,
       .oldest_release = "0.1.0"},
  };
  for (int format = 0; Migration & migration : migrations) {
    std::ranges::copy(database.own_schema(++format), std::back_inserter(migration.statements));
  }
  return migrations;
}

std::int64_t require_readable(Connection& connection, std::int64_t known) {
  const auto rows = connection.select(Query("SELECT format, oldest_reader, oldest_release FROM sandmoat_format"));
  if (rows.size() != 1) throw Error(code::unavailable, "the store does not say which format it has");
  if (rows[0].integer(1) > known) {
    throw Error(code::unavailable, "the store has format " + rows[0].text(0) + ", which needs sandmoat " +
                                       rows[0].text(2) + " or later; this is " SANDMOAT_VERSION ", with format " +
                                       std::to_string(known) + ". The store was not changed");
  }
  return rows[0].integer(0);
}

void migrate(Database& database, std::span<const Migration> migrations) {
  const auto known = static_cast<std::int64_t>(migrations.size());
  const auto stored_format = [&](Connection& connection) -> std::int64_t {
    return database.has_table(connection, "sandmoat_format") ? require_readable(connection, known) : 0;
  };
  std::int64_t format = 0;
  database.read([&](Connection& connection) { format = stored_format(connection); });
  if (format >= known) return;

  database.write_alone([&](Connection& connection) {
    format = stored_format(connection);  // Another host may have held the lock first.
    if (format >= known) return;
    connection.execute(
        "CREATE TABLE IF NOT EXISTS sandmoat_format"
        " (format BIGINT NOT NULL, oldest_reader BIGINT NOT NULL, oldest_release TEXT NOT NULL)");
    for (const Migration& migration : migrations.subspan(static_cast<std::size_t>(format))) {
      for (const auto& statement : migration.statements) connection.execute(statement);
    }
    connection.execute("DELETE FROM sandmoat_format");
    connection.execute(Query("INSERT INTO sandmoat_format VALUES (?, ?, ?)",
                             {known, migrations.back().oldest_reader, migrations.back().oldest_release}));
  });
}

}  // namespace sandmoat::sql
