#include "sql/events.hpp"

#include <algorithm>

namespace sandmoat::sql {
namespace {

constexpr std::int64_t rows_per_read = 128;
// To scan this many events takes about a millisecond.
constexpr std::int64_t short_scan = 5000;

// The events with a `seq` above `after`, up to and including `through`.
struct SeqRange {
  std::int64_t after = 0;
  std::int64_t through = 0;
};

// Returns the `seq` and `id` of each event that it stored, in their order.
std::vector<Row> insert_rows(Connection& connection, std::span<const Event> events, const Query* condition) {
  Query insert("INSERT INTO events (time, type, project, run, turn, actor, origin, host, data, id) ");
  std::string before = condition != nullptr ? "SELECT * FROM (VALUES " : "VALUES ";
  for (const Event& event : events) {
    insert.add(std::exchange(before, ", ") + "(CAST(? AS BIGINT), ?, ?, ?, ?, ?, ?, ?, ?, ?)",
               {stored(event.time), event.type, event.project, event.run, event.turn, event.actor, event.origin,
                event.host, event.data, event.id});
  }
  if (condition != nullptr) insert.add(") AS given WHERE (SELECT ").add(*condition).add(")");
  auto rows = connection.select(insert.add(" ON CONFLICT (id) WHERE id <> '' DO NOTHING RETURNING seq, id"));
  std::ranges::sort(rows, {}, [](const Row& row) { return row.integer(0); });
  return rows;
}

void add_times(Query& select, const std::string& column, const EventQuery& query) {
  if (query.since) select.add(" AND " + column + " >= ?", {stored(query.since)});
  if (query.until) select.add(" AND " + column + " < ?", {stored(query.until)});
}

// Whether the first event after `seq` lies within the query's times.
bool is_in_time(Database& database, const EventQuery& query, std::int64_t seq) {
  Query select("SELECT 1 FROM (SELECT time FROM events WHERE seq > ? ORDER BY seq LIMIT 1) AS next WHERE 1 = 1", {seq});
  add_times(select, "time", query);
  return !database.select(select, [](const Row& row) { return row.integer(0); }).empty();
}

// Events are read in the order of `seq`, which is only roughly that of their times. So the index of times serves to
// narrow the range. That takes as long as there are events within the times, so it is not done for the pages in the
// middle, where a scan finds events at once.
SeqRange narrow_by_time(Database& database, const EventQuery& query, SeqRange range) {
  if ((!query.since && !query.until) || range.through - range.after <= short_scan) return range;
  if (is_in_time(database, query, range.after) && is_in_time(database, query, range.after + short_scan)) return range;
  Query select("SELECT COALESCE(MIN(seq + 0), 0), COALESCE(MAX(seq + 0), 0) FROM events WHERE seq + 0 > ?",
               {range.after});
  add_times(select, "time", query);
  const auto convert = [&](const Row& row) {
    return SeqRange{std::max(range.after, row.integer(0) - 1), std::min(range.through, row.integer(1))};
  };
  return database.select(select, convert).at(0);
}

// Adds the query's conditions. SQLite has no statistics from which to choose an index, so only the columns of the best
// one are named plainly: `|| ''` and `+ 0` keep a planner off the others. `<> ''` lets it use a partial index.
void add_conditions(Query& select, const Database& database, const EventQuery& query) {
  const bool by_run = !query.run.empty();
  const bool by_host = !by_run && !query.host.empty();
  select.add_equal("run", query.run).add_equal("turn", query.turn);
  if (!query.turn.empty()) select.add(" AND turn <> ''");
  select.add_equal(by_run ? "project || ''" : "project", query.project);
  if (!query.project.empty() && !by_run && !by_host && query.types.empty()) select.add(" AND project <> ''");
  select.add_equal(by_host ? "host" : "host || ''", query.host);
  if (by_host) select.add(" AND host <> ''");
  select.add_in(by_run || by_host ? "type || ''" : database.bytewise("type"), query.types);
  add_times(select, "time + 0", query);
}

// An event, whose `data` is left out if it is large.
struct Match {
  Event event;
  std::int64_t size = 0;
};

// The first `count` matches. All their data together is at most the query's `max_bytes`.
std::vector<Match> find_matches(Database& database, const EventQuery& query, SeqRange range, std::int64_t count) {
  const std::string size = database.byte_length("data");
  Query select("SELECT seq, time, type, project, run, turn, actor, origin, host, CASE WHEN " + size +
                   " <= CAST(? AS BIGINT) THEN data ELSE '' END, " + size + " FROM events WHERE seq > ? AND seq <= ?",
               {query.max_bytes / count, range.after, range.through});
  add_conditions(select, database, query);
  return database.select(select.add(" ORDER BY seq LIMIT ?", {count}), [](const Row& row) {
    return Match{{row.integer(0), row.time(1), row.text(2), row.text(3), row.text(4), row.text(5), row.text(6),
                  row.text(7), row.text(8), row.text(9)},
                 row.integer(10)};
  });
}

// Fetches the data that was left out. False if the event has been pruned since it was found.
bool complete(Database& database, Match& match) {
  if (std::ssize(match.event.data) == match.size) return true;
  auto data = first(database.select(Query("SELECT data FROM events WHERE seq = ?", {match.event.seq}),
                                    [](const Row& row) { return row.text(0); }));
  if (data) match.event.data = std::move(*data);
  return data.has_value();
}

}  // namespace

bool insert_events(Connection& connection, std::span<Event> events) {
  bool is_new = true;
  while (!events.empty()) {
    const auto batch = events.first(std::min(events.size(), events_per_statement));
    events = events.subspan(batch.size());
    const std::vector<Row> rows = insert_rows(connection, batch, nullptr);
    auto row = rows.begin();
    for (Event& event : batch) {
      is_new = row != rows.end() && row->text(1) == event.id;
      if (is_new) {
        event.seq = (row++)->integer(0);
      } else {
        const Query earlier("SELECT seq FROM events WHERE id = ? AND id <> ''", {event.id});
        event.seq = connection.select(earlier).at(0).integer(0);
      }
    }
  }
  return is_new;
}

bool insert_events_if(Connection& connection, std::span<Event> events, const Query& condition) {
  const std::vector<Row> rows = insert_rows(connection, events, &condition);
  if (rows.size() != events.size()) return false;
  for (std::size_t i = 0; i < rows.size(); ++i) events[i].seq = rows[i].integer(0);
  return true;
}

void announce_events(Database& database, std::span<const Event> events) {
  for (const Event& event : events) database.announce({event.project, event.run}, event.changes_run);
}

bool change_one_row(Connection& connection, const Query& query, std::span<Event> events) {
  if (connection.execute(query) != 1) return false;
  insert_events(connection, events);
  return true;
}

bool write_with_events(Database& database, const WriteOptions& options, const std::string& project,
                       std::span<Event> events, const std::function<bool(Connection&)>& change) {
  bool written = false;
  database.write(options.in_project(project, events), [&](Connection& connection) { written = change(connection); });
  if (written) announce_events(database, events);
  return written;
}

EventPage read_events(Database& database, const EventQuery& query) {
  const std::int64_t settled = database.settled_seq(query);
  SeqRange range{query.after, settled};
  if (query.run.empty()) range = narrow_by_time(database, query, range);
  EventPage page;
  std::int64_t bytes = 0;
  while (range.after < range.through) {
    // One more than the page has room for is asked for, to learn whether there are more.
    const std::int64_t count = std::clamp<std::int64_t>(query.limit - std::ssize(page.events), 0, rows_per_read) + 1;
    std::vector<Match> matches = find_matches(database, query, range, count);
    for (Match& match : matches) {
      bytes += match.size;
      if (std::ssize(page.events) >= query.limit || (bytes > query.max_bytes && !page.events.empty())) {
        page.more = true;
        page.cursor = page.events.empty() ? query.after : page.events.back().seq;
        return page;
      }
      range.after = match.event.seq;
      if (complete(database, match)) page.events.push_back(std::move(match.event));
    }
    if (std::ssize(matches) < count) break;
  }
  page.cursor = std::max(query.after, settled);
  return page;
}

News read_news(Database& database, std::optional<std::int64_t> after) {
  News news{.cursor = std::max(after.value_or(0), database.settled_seq_now())};
  if (after) {
    // `|| ''` keeps a planner from reading a whole index for the sake of its order.
    news.sources =
        database.select(Query("SELECT DISTINCT project || '', run || '' FROM events WHERE seq > ?", {*after}),
                        [](const Row& row) { return EventSource{row.text(0), row.text(1)}; });
  }
  return news;
}

}  // namespace sandmoat::sql
