#include "sql/events.hpp"
#include "sql/store.hpp"

namespace sandmoat::sql {
namespace {

using KeptState = KeptRecord::State;

constexpr std::array<std::string_view, 3> kept_states{"writing", "ready", "deleting"};
constexpr const char* kept_columns =
    "id, project, kind, name, run, host, state, size, created_at, expires_at, document";

std::string text_of(KeptState state) { return std::string(kept_states.at(static_cast<std::size_t>(state))); }

KeptRecord kept_in(const Row& row) {
  const auto state = static_cast<KeptState>(std::ranges::find(kept_states, row.text(6)) - kept_states.begin());
  return {row.text(0), row.text(1),    row.text(2), row.text(3),          row.text(4),  row.text(5),
          state,       row.integer(7), row.time(8), row.optional_time(9), row.text(10), row.integer(11)};
}

Query insertion_of(const KeptRecord& record, KeptState state) {
  return Query(std::string("INSERT INTO kept (") + kept_columns + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
               {record.id, record.project, record.kind, record.name, record.run, record.host, text_of(state),
                record.size, stored(record.created_at), stored(record.expires_at), record.document});
}

Query select_kept() { return Query(std::string("SELECT ") + kept_columns + ", position FROM kept"); }

Query where_ready(Time now) {
  return Query(" WHERE state = 'ready' AND (expires_at = 0 OR expires_at > ?)", {stored(now)});
}

Query sum_of_sizes(const std::string& project, Time now) {
  return Query(
      "SELECT COALESCE((SELECT size FROM kept_totals WHERE project = ?), 0) - COALESCE(SUM(size), 0) FROM kept"
      " WHERE project = ? AND state = 'ready' AND expires_at > 0 AND expires_at <= ?",
      {project, project, stored(now)});
}

class SqlKeptStore : public KeptStore {
 public:
  explicit SqlKeptStore(Database& database) : database_(database) {}

  void begin(const KeptRecord& record) override {
    database_.change(insertion_of(record, KeptState::writing), WriteOptions().in_project(record.project, {}));
  }

  // The row is made anew, so that it gets the next position.
  bool finish(const KeptRecord& record, const std::function<void(std::int64_t)>& check,
              std::span<Event> events) override {
    return write_with_events(database_, {.sync = true}, record.project, events, [&](Connection& connection) {
      if (connection.execute(Query("DELETE FROM kept WHERE id = ? AND state = 'writing'", {record.id})) != 1) {
        return false;
      }
      check(connection.select(sum_of_sizes(record.project, record.created_at)).at(0).integer(0));
      connection.execute(
          Query("INSERT INTO kept_totals (project, size) VALUES (?, ?)"
                " ON CONFLICT (project) DO UPDATE SET size = kept_totals.size + excluded.size",
                {record.project, record.size}));
      return change_one_row(connection, insertion_of(record, KeptState::ready), events);
    });
  }

  std::vector<KeptRecord> list(const KeptQuery& query, Time now) override {
    Query select = select_kept().add(where_ready(now));
    select.add_equal("id", query.id).add_equal("project", query.project).add_equal("kind", query.kind);
    select.add_equal("name", query.name).add_equal("run", query.run);
    if (query.before > 0) select.add(" AND position < ?", {query.before});
    return database_.select(select.add(" ORDER BY position DESC LIMIT ?", {query.limit}), kept_in);
  }

  std::int64_t used(const std::string& project, Time now) override {
    return database_.number(sum_of_sizes(project, now));
  }

  void set_expiry(const std::string& id, std::optional<Time> time) override {
    database_.change(Query("UPDATE kept SET expires_at = ? WHERE id = ?", {stored(time), id}));
  }

  // A power cut must not bring back a ready record whose bytes are gone.
  bool discard(const KeptRecord& record, std::span<Event> events) override {
    const WriteOptions options{.urgency = Urgency::cleanup, .sync = record.state == KeptState::ready};
    const Query query("UPDATE kept SET state = 'deleting' WHERE id = ? AND state = ?",
                      {record.id, text_of(record.state)});
    return write_with_events(database_, options, record.project, events, [&](Connection& connection) {
      if (record.state == KeptState::ready) {
        connection.execute(
            Query("UPDATE kept_totals SET size = size -"
                  " COALESCE((SELECT size FROM kept WHERE id = ? AND state = 'ready'), 0) WHERE project = ?",
                  {record.id, record.project}));
      }
      return change_one_row(connection, query, events);
    });
  }

  std::vector<KeptRecord> unsettled(Time now) override {
    std::vector<KeptRecord> found = database_.select(select_kept().add(" WHERE state <> 'ready' LIMIT 5000"), kept_in);
    const Query expired = select_kept().add(
        " WHERE expires_at > 0 AND expires_at <= ? AND state = 'ready' ORDER BY expires_at LIMIT 5000", {stored(now)});
    std::ranges::move(database_.select(expired, kept_in), std::back_inserter(found));
    return found;
  }

  void erase(const std::string& id) override {
    database_.change(Query("DELETE FROM kept WHERE id = ? AND state = 'deleting'", {id}), {Urgency::cleanup});
  }

 private:
  Database& database_;
};

}  // namespace

std::unique_ptr<KeptStore> make_kept_store(Database& database) { return std::make_unique<SqlKeptStore>(database); }

}  // namespace sandmoat::sql
