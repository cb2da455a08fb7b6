#include "common/run_store.hpp"

#include <algorithm>

namespace sandmoat::sql {
namespace {

constexpr const char* run_columns = "position, id, project, host, state, finished, document";

Query runs_where(const std::string& condition, std::vector<Value> values = {}) {
  return Query(std::string("SELECT ") + run_columns + " FROM runs WHERE " + condition, std::move(values));
}

std::vector<RunRecord> fetch_runs(Connection& connection, const Query& query) {
  std::vector<RunRecord> runs;
  for (const Row& row : connection.select(query, 7)) {
    runs.push_back({.id = row.text(1),
                    .project = row.text(2),
                    .host = row.text(3),
                    .state = row.text(4),
                    .finished = row.integer(5) != 0,
                    .document = row.text(6),
                    .position = row.integer(0)});
  }
  return runs;
}

void insert_events(Connection& connection, std::span<Event> events) {
  for (Event& event : events) {
    const Query query(
        "INSERT INTO events (time, type, project, run, turn, actor, origin, data)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING seq",
        {event.time.time_since_epoch().count(), event.type, event.project, event.run, event.turn, event.actor,
         event.origin, event.data});
    event.seq = connection.select(query, 1).at(0).integer(0);
  }
}

}  // namespace

std::vector<RunRecord> SqlRunStore::select_runs(const Query& query) {
  std::vector<RunRecord> runs;
  database_.read([&](Connection& connection) { runs = fetch_runs(connection, query); });
  return runs;
}

std::vector<RunRecord> SqlRunStore::adopt_orphans(const std::string& host) {
  std::vector<std::string> dead;
  database_.read([&](Connection& connection) {
    for (const Row& row : connection.select(Query("SELECT DISTINCT host FROM runs WHERE finished = 0"), 1)) {
      dead.push_back(row.text(0));
    }
  });
  std::erase_if(dead, [&](const std::string& other) { return other == host || database_.is_alive(other); });
  std::vector<RunRecord> adopted;
  if (dead.empty()) return adopted;
  database_.write([&](Connection& connection) {
    adopted = fetch_runs(connection, Query("UPDATE runs SET host = ? WHERE finished = 0", {host})
                                         .add_in("host", dead)
                                         .add(std::string(" RETURNING ") + run_columns));
  });
  return adopted;
}

void SqlRunStore::insert(const RunRecord& run, std::span<Event> events) {
  database_.write([&](Connection& connection) {
    connection.execute(
        Query("INSERT INTO runs (id, project, host, state, finished, document) VALUES (?, ?, ?, ?, ?, ?)",
              {run.id, run.project, run.host, run.state, run.finished ? 1 : 0, run.document}));
    for (const auto& [name, value] : run.labels) {
      connection.execute(Query("INSERT INTO run_labels (run, name, value) VALUES (?, ?, ?)", {run.id, name, value}));
    }
    insert_events(connection, events);
  });
}

bool SqlRunStore::update(const RunRecord& run, std::span<Event> events) {
  bool ours = false;
  database_.write([&](Connection& connection) {
    ours = connection.execute(Query("UPDATE runs SET state = ?, finished = ?, document = ? WHERE id = ? AND host = ?",
                                    {run.state, run.finished ? 1 : 0, run.document, run.id, run.host})) == 1;
    if (ours) insert_events(connection, events);
  });
  return ours;
}

std::optional<RunRecord> SqlRunStore::find(const std::string& id) {
  auto runs = select_runs(runs_where("id = ?", {id}));
  if (runs.empty()) return std::nullopt;
  return std::move(runs.front());
}

std::vector<RunRecord> SqlRunStore::list(const RunQuery& query) {
  Query select = runs_where(query.unfinished ? "finished = 0" : "1 = 1");
  select.add_equal("project", query.project).add_in("state", query.states);
  if (query.before > 0) select.add(" AND position < ?", {query.before});
  for (const auto& [name, value] : query.labels) {
    select.add(" AND id IN (SELECT run FROM run_labels WHERE name = ? AND value = ?)", {name, value});
  }
  return select_runs(select.add(" ORDER BY position DESC LIMIT ?", {query.limit}));
}

void SqlRunStore::append(std::span<Event> events) {
  database_.write([&](Connection& connection) { insert_events(connection, events); });
}

std::vector<Event> SqlRunStore::events(const EventQuery& query) {
  Query select("SELECT seq, time, type, project, run, turn, actor, origin, data FROM events WHERE seq > ?",
               {query.after});
  select.add_equal("project", query.project).add_equal("run", query.run).add_equal("turn", query.turn);
  select.add_in("type", query.types).add(" ORDER BY seq LIMIT ?", {query.limit});
  std::vector<Event> found;
  database_.read([&](Connection& connection) {
    for (const Row& row : connection.select(select, 9)) {
      found.push_back({.seq = row.integer(0),
                       .time = Time(Duration(row.integer(1))),
                       .type = row.text(2),
                       .project = row.text(3),
                       .run = row.text(4),
                       .turn = row.text(5),
                       .actor = row.text(6),
                       .origin = row.text(7),
                       .data = row.text(8)});
    }
  });
  return found;
}

}  // namespace sandmoat::sql
