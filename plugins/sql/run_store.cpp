#include <algorithm>

#include "sql/events.hpp"
#include "sql/store.hpp"

namespace sandmoat::sql {
namespace {

std::string first_text(const Row& row) { return row.text(0); }

WriteOptions options_for(const std::string& project, std::span<const Event> events) {
  const Urgency urgency = std::ranges::any_of(events, &Event::cleanup) ? Urgency::cleanup : Urgency::ordinary;
  return WriteOptions{urgency}.in_project(project, events);
}

void admit(Connection& connection, const RunRecord& run, const Admission& admission) {
  if (!admission.check) return;
  // `project || ''` and `position + 0` keep the planner off the indexes of all that was ever run.
  const std::string others =
      " AND project || '' = ? AND id <> ?"
      " AND position + 0 > (SELECT COALESCE(MAX(run_position), 0) FROM project_starts WHERE project = ?)";
  const std::vector<Value> values{run.project, run.id, run.project};
  Query query(
      "SELECT COUNT(*), COALESCE(SUM(cpu_millis), 0), COALESCE(SUM(memory), 0),"
      " (SELECT COUNT(*) FROM runs WHERE created_at > ?",
      {stored(admission.since)});
  query.add(others, values).add(") FROM runs WHERE finished = 0 AND ended_at = 0").add(others, values);
  const Row load = connection.select(query).at(0);
  admission.check({load.integer(0), load.integer(1), load.integer(2), load.integer(3)});
}

class SqlRunStore : public RunStore {
 public:
  explicit SqlRunStore(Database& database) : database_(database) {}

  void join(const std::string& host) override { database_.join(host); }
  bool is_alive(const std::string& host) override { return database_.is_alive(host); }

  bool adopt_orphans(const std::string& host) override {
    const auto dead = dead_among("SELECT DISTINCT host FROM runs WHERE finished = 0", host);
    return !dead.empty() &&
           database_.change(Query("UPDATE runs SET host = ? WHERE finished = 0", {host}).add_in("host", dead),
                            {.urgency = Urgency::cleanup, .locks = {"adoption"}}) > 0;
  }

  void publish(const std::string& host, const std::string& address) override {
    const auto dead = dead_among("SELECT host FROM host_addresses", host);
    // A server must be able to start on a full disk, since it takes one to end runs.
    database_.write({.urgency = Urgency::cleanup, .locks = {"addresses"}}, [&](Connection& connection) {
      if (!dead.empty()) connection.execute(Query("DELETE FROM host_addresses WHERE 1 = 1").add_in("host", dead));
      connection.execute(Query("INSERT INTO host_addresses (host, address) VALUES (?, ?) ON CONFLICT (host) DO NOTHING",
                               {host, address}));
    });
  }

  std::string address_of(const std::string& host) override {
    return first(database_.select(Query("SELECT address FROM host_addresses WHERE host = ?", {host}), first_text))
        .value_or("");
  }

  bool has_server() override { return !servers().empty(); }

  std::vector<std::string> servers() override {
    std::vector<std::string> hosts = database_.select(Query("SELECT host FROM host_addresses"), first_text);
    std::erase_if(hosts, [&](const std::string& host) { return !is_alive(host); });
    return hosts;
  }

  void insert(const RunRecord& run, std::span<Event> events, const Admission& admission) override {
    database_.write(WriteOptions().in_project(run.project, events), [&](Connection& connection) {
      admit(connection, run, admission);
      connection.execute(Query(
          "INSERT INTO runs (id, project, host, state, finished, cpu_millis, memory, created_at, ended_at, document)"
          " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
          {run.id, run.project, run.host, run.state, run.finished ? 1 : 0, run.cpu_millis, run.memory,
           stored(run.created_at), stored(run.ended_at), run.document}));
      for (const auto& [name, value] : run.labels) {
        connection.execute(
            Query("INSERT INTO run_labels (run, name, value, run_project, run_position)"
                  " SELECT id, ?, ?, project, position FROM runs WHERE id = ?",
                  {name, value, run.id}));
      }
      insert_events(connection, events);
    });
    announce_events(database_, events);
  }

  bool update(const RunRecord& run, std::span<Event> events, const Admission& admission) override {
    Query query("UPDATE runs SET state = ?, cpu_millis = ?, memory = ?, ended_at = ?, document = ?",
                {run.state, run.cpu_millis, run.memory, stored(run.ended_at), run.document});
    if (run.finished) query.add(", finished = 1");  // Naming the column at all would rewrite its index.
    query.add(" WHERE id = ? AND host = ?", {run.id, run.host});
    WriteOptions options = options_for(run.project, events);
    if (run.ended_at) options.urgency = Urgency::cleanup;
    bool ours = false;
    database_.write(options, [&](Connection& connection) {
      admit(connection, run, admission);
      ours = connection.execute(query) == 1;
      if (ours) insert_events(connection, events);
    });
    if (!ours) return false;
    announce_events(database_, events);
    // Those who follow the run also wait for it to be finished, which need not have an event.
    if (run.ended_at || run.finished) database_.announce({run.project, run.id}, true);
    return true;
  }

  std::optional<RunRecord> find(const std::string& id) override {
    return first(fetch(runs_in("runs WHERE id = ?", {id})));
  }

  std::vector<RunRecord> list(const RunQuery& query) override {
    // Whichever index leads is read newest first, and only as far as the page goes.
    const bool by_label = !query.unfinished && !query.labels.empty();
    const std::string position = by_label ? "run_position" : "position";
    auto label = query.labels.begin();
    Query select = by_label
                       ? runs_in("run_labels CROSS JOIN runs WHERE position = run_position AND name = ? AND value = ?",
                                 {label->first, label->second})
                       : runs_in(query.unfinished ? "runs WHERE finished = 0" : "runs WHERE 1 = 1");
    const char* project = query.unfinished ? "project || ''" : "project";
    select.add_equal(by_label ? "run_project" : project, query.project).add_in("state", query.states);
    if (query.before > 0) select.add(" AND " + position + " < ?", {query.before});
    for (std::advance(label, by_label ? 1 : 0); label != query.labels.end(); ++label) {
      select.add(" AND EXISTS (SELECT 1 FROM run_labels WHERE run = id AND name = ? AND value || '' = ?)",
                 {label->first, label->second});
    }
    return fetch(select.add(" ORDER BY " + position + " DESC LIMIT ?", {query.limit}));
  }

  void append(std::span<Event> events) override {
    if (events.empty()) return;
    const WriteOptions options = options_for(events.front().project, events);
    if (!database_.try_append(options, events)) {
      database_.write(options, [&](Connection& connection) { insert_events(connection, events); });
    }
    announce_events(database_, events);
  }

  EventPage events(const EventQuery& query) override { return read_events(database_, query); }
  News news(std::optional<std::int64_t> after) override { return read_news(database_, after); }

  void spend(const std::string& project, const std::string& run, Time day, const Tokens& tokens,
             std::span<Event> events) override {
    database_.write(WriteOptions().in_project(project, events), [&](Connection& connection) {
      if (!insert_events(connection, events)) return;
      connection.execute(
          Query("UPDATE runs SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ? WHERE id = ?",
                {tokens.input, tokens.output, run}));
      // A run may be counted late, when its project's name has passed to another.
      connection.execute(
          Query("INSERT INTO daily_tokens (project, day, tokens) SELECT ?, CAST(? AS BIGINT), CAST(? AS BIGINT) WHERE "
                "NOT EXISTS (SELECT 1 FROM runs"
                " JOIN project_starts USING (project) WHERE id = ? AND position <= run_position)"
                " ON CONFLICT (project, day) DO UPDATE SET tokens = daily_tokens.tokens + excluded.tokens",
                {project, stored(day), tokens.total(), run}));
      // Yesterday stays for hosts whose clocks are behind.
      connection.execute(Query("DELETE FROM daily_tokens WHERE project = ? AND day < ?",
                               {project, stored(day - std::chrono::days(1))}));
    });
    announce_events(database_, events);
  }

  std::int64_t spent(const std::string& project, Time day) override {
    const Query query("SELECT tokens FROM daily_tokens WHERE project = ? AND day = ?", {project, stored(day)});
    return first(database_.select(query, [](const Row& row) { return row.integer(0); })).value_or(0);
  }

  void reserve(const Reservation& reservation) override {
    database_.change(Query("INSERT INTO reservations (sandbox, host, project, template) VALUES (?, ?, ?, ?)",
                           {reservation.sandbox, reservation.host, reservation.project, reservation.template_name}));
  }

  void unreserve(const std::vector<std::string>& sandboxes) override {
    if (sandboxes.empty()) return;
    database_.write({Urgency::cleanup}, [&](Connection& connection) {
      for (const auto& name : sandboxes) {
        connection.execute(Query("DELETE FROM reservations WHERE sandbox = ?", {name}));
      }
    });
  }

  std::vector<Reservation> reservations() override {
    return database_.select(Query("SELECT sandbox, host, project, template FROM reservations"), [](const Row& row) {
      return Reservation{row.text(0), row.text(1), row.text(2), row.text(3)};
    });
  }

  std::optional<Retention> retention() override {
    return first(
        database_.select(Query("SELECT length, set_by_server FROM retention WHERE length > 0"),
                         [](const Row& row) { return Retention{Duration(row.integer(0)), row.integer(1) != 0}; }));
  }

  void set_retention(const Retention& retention) override {
    database_.change(Query("UPDATE retention SET length = ?, set_by_server = ?, spared_before = 0, spared_seq = 0",
                           {retention.length.count(), retention.set_by_server ? 1 : 0}));
  }

 private:
  std::vector<std::string> dead_among(const char* hosts, const std::string& self) {
    auto dead = database_.select(Query(hosts), first_text);
    std::erase_if(dead, [&](const std::string& other) { return other == self || is_alive(other); });
    return dead;
  }

  static Query runs_in(const std::string& source, std::vector<Value> values = {}) {
    return Query(
        "SELECT id, project, host, state, finished, document, position, input_tokens, output_tokens FROM " + source,
        std::move(values));
  }

  std::vector<RunRecord> fetch(const Query& query) {
    return database_.select(query, [](const Row& row) {
      return RunRecord{row.text(0),         row.text(1), row.text(2),    row.text(3),
                       row.integer(4) != 0, row.text(5), row.integer(6), {row.integer(7), row.integer(8)}};
    });
  }

  Database& database_;
};

}  // namespace

std::unique_ptr<RunStore> make_run_store(Database& database) { return std::make_unique<SqlRunStore>(database); }

}  // namespace sandmoat::sql
