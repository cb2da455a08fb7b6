#include "sql/store.hpp"

#include <random>

namespace sandmoat::sql {

SqlStore::SqlStore(std::unique_ptr<Database> database, const std::vector<Migration>& later)
    : database_(std::move(database)),
      runs_(make_run_store(*database_)),
      epochs_(make_epoch_store(*database_)),
      projects_(make_project_store(*database_)),
      kept_(make_kept_store(*database_)),
      cursors_(make_cursor_store(*database_)) {
  std::vector<Migration> migrations = schema(*database_);
  migrations.insert(migrations.end(), later.begin(), later.end());
  migrate(*database_, migrations);
  database_->set_known_format(std::ssize(migrations));
}

Interface* SqlStore::query(std::string_view name) {
  if (name == CursorStore::name) return cursors_.get();
  return name == KeptStore::name ? kept_.get() : nullptr;
}

void SqlStore::check() { database_->change(Query("UPDATE write_checks SET count = count + 1")); }

std::string SqlStore::id() {
  const Query select("SELECT id FROM store");
  const auto read = [&] { return first(database_->select(select, [](const Row& row) { return row.text(0); })); };
  if (const auto made = read()) return *made;
  std::random_device random;
  const std::string fresh = "store-" + std::to_string(random()) + "-" + std::to_string(random());
  database_->change(Query("INSERT INTO store (id) SELECT ? WHERE NOT EXISTS (SELECT 1 FROM store)", {fresh}),
                    {.locks = {"id"}});
  return read().value_or(fresh);
}

void SqlStore::prune(Time before, Time now) {
  // Every sink has had the events up to here.
  const std::int64_t delivered =
      database_->number(Query("SELECT COALESCE(MIN(seq), CAST(? AS BIGINT)) FROM sink_cursors WHERE seen_at >= ?",
                              {INT64_MAX, stored(before)}));
  // Usually there is nothing to do, and then nothing is locked.
  const Query due(
      "SELECT id FROM (SELECT id FROM runs WHERE created_at >= (SELECT spared_before FROM retention)"
      " AND created_at < ? AND ended_at < ? AND finished = 1"
      " AND NOT EXISTS (SELECT 1 FROM events WHERE run = runs.id AND seq > ?) LIMIT 500) AS old"
      " UNION ALL SELECT '' WHERE EXISTS (SELECT 1 FROM receipts WHERE expires_at <= ?)"
      " OR (SELECT time FROM events WHERE run = '' AND seq > (SELECT spared_seq FROM retention)"
      " AND seq <= ? ORDER BY seq LIMIT 1) < ?",
      {stored(before), stored(before), delivered, stored(now), delivered, stored(before)});
  auto runs = database_->select(due, [](const Row& row) { return row.text(0); });
  if (runs.empty()) return;
  std::erase(runs, "");
  database_->write({.locks = {"prune"}}, [&](Connection& connection) {
    connection.execute(Query("DELETE FROM receipts WHERE expires_at <= ?", {stored(now)}));
    // A write that stores an answer deletes older ones in another order, so waiting for its rows could deadlock.
    connection.execute(
        Query("DELETE FROM answers WHERE " + database_->unless_locked("answers", "expires_at <= ?"), {stored(now)}));
    connection.execute(Query(
        "DELETE FROM events WHERE run = '' AND seq > (SELECT spared_seq FROM retention) AND seq <= ? AND time < ?",
        {delivered, stored(before)}));
    if (runs.empty()) return;
    for (const std::string table : {"events", "epochs", "run_labels", "runs"}) {
      connection.execute(Query("DELETE FROM " + table + " WHERE 1 = 1").add_in(table == "runs" ? "id" : "run", runs));
    }
  });
}

}  // namespace sandmoat::sql
