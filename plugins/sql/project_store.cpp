#include "sql/events.hpp"
#include "sql/store.hpp"

namespace sandmoat::sql {
namespace {

// Deletes the row `id` of `table` if its document is `expected`, or with none expected makes sure that it is absent.
bool take(Connection& connection, const std::string& table, const std::string& id, const std::string& expected) {
  if (expected.empty()) return connection.select(Query("SELECT id FROM " + table + " WHERE id = ?", {id})).empty();
  return connection.execute(Query("DELETE FROM " + table + " WHERE id = ? AND document = ?", {id, expected})) == 1;
}

// Leaves all that is stored under the project's name to the past.
void move_start(Connection& connection, const std::string& project) {
  connection.execute(Query(
      "INSERT INTO project_starts (project, generation, run_position, event_seq) VALUES (?, 1,"
      " (SELECT COALESCE(MAX(position), 0) FROM runs WHERE project = ?), (SELECT COALESCE(MAX(seq), 0) FROM events))"
      " ON CONFLICT (project) DO UPDATE SET generation = project_starts.generation + 1,"
      " run_position = excluded.run_position, event_seq = excluded.event_seq",
      {project, project}));
  connection.execute(Query("DELETE FROM daily_tokens WHERE project = ?", {project}));
}

// Stores a receipt's answer behind the others of its project, and drops those that then begin too far from the end.
void keep_answer(Connection& connection, const Receipt& receipt) {
  const auto size = std::ssize(receipt.answer);
  if (size == 0 || size > Receipt::max_answer_bytes) return;
  const auto last = connection.select(
      Query("SELECT ends FROM answers WHERE project = ? ORDER BY begins DESC LIMIT 1", {receipt.project}));
  const std::int64_t begins = last.empty() ? 0 : last.front().integer(0);
  connection.execute(Query("DELETE FROM answers WHERE project = ? AND begins < ?",
                           {receipt.project, begins + size - Receipt::max_answer_bytes}));
  connection.execute(
      Query("INSERT INTO answers (receipt, project, begins, ends, expires_at, body) VALUES (?, ?, ?, ?, ?, ?)",
            {receipt.id, receipt.project, begins, begins + size, stored(receipt.expires_at), receipt.answer}));
}

class SqlProjectStore : public ProjectStore {
 public:
  explicit SqlProjectStore(Database& database) : database_(database) {}

  bool swap(const ProjectRecord& project, const std::string& expected, std::span<Event> events) override {
    const bool deletes = project.document.empty();
    const Urgency urgency = deletes && !expected.empty() ? Urgency::revocation : Urgency::ordinary;
    return change_project(project.id, urgency, events, [&](Connection& connection) {
      if (!take(connection, "projects", project.id, expected)) return false;
      insert_events(connection, events);
      if (deletes) {
        connection.execute(Query("UPDATE kept SET state = 'deleting' WHERE project = ?", {project.id}));
        connection.execute(Query("DELETE FROM api_keys WHERE project = ?", {project.id}));
        connection.execute(Query("DELETE FROM kept_totals WHERE project = ?", {project.id}));
        move_start(connection, project.id);
      } else {
        connection.execute(Query("INSERT INTO projects (id, document) VALUES (?, ?)", {project.id, project.document}));
      }
      return true;
    });
  }

  std::optional<ProjectRecord> find(const std::string& id) override {
    return first(projects(Query("SELECT id, document FROM projects WHERE id = ?", {id})));
  }

  std::vector<ProjectRecord> list(const ProjectQuery& query) override {
    Query select("SELECT id, document FROM projects WHERE 1 = 1");
    select.add_not_in("id", query.except);
    select.add(" ORDER BY " + database_.bytewise("id") + " LIMIT ? OFFSET ?", {query.limit, query.offset});
    return projects(select);
  }

  // Counting a whole table is much faster than testing each of its rows.
  std::int64_t count(const std::vector<std::string>& except) override {
    Query select("SELECT (SELECT COUNT(*) FROM projects)");
    if (!except.empty()) select.add(" - (SELECT COUNT(*) FROM projects WHERE 1 = 1").add_in("id", except).add(")");
    return database_.number(select);
  }

  ProjectStart start_of(const std::string& project) override {
    const Query query("SELECT generation, run_position, event_seq FROM project_starts WHERE project = ?", {project});
    const auto convert = [](const Row& row) { return ProjectStart{row.integer(0), row.integer(1), row.integer(2)}; };
    return first(database_.select(query, convert)).value_or(ProjectStart());
  }

  void add_key(const KeyRecord& key, std::span<Event> events) override {
    const Query query(
        "INSERT INTO api_keys (id, project, name, hash, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?)",
        {key.id, key.project, key.name, key.hash, stored(key.created_at), stored(key.expires_at)});
    change_key(key.project, Urgency::ordinary, query, events);
  }

  bool remove_key(const std::string& project, const std::string& id, std::span<Event> events) override {
    const Query query("DELETE FROM api_keys WHERE project = ? AND id = ?", {project, id});
    return change_key(project, Urgency::revocation, query, events);
  }

  std::optional<KeyRecord> find_key(const std::string& hash) override { return first(keys_where("hash = ?", hash)); }
  std::vector<KeyRecord> keys(const std::string& project) override {
    return keys_where("project = ? ORDER BY created_at, id", project);
  }

  bool swap_receipt(const Receipt& receipt, const std::string& expected) override {
    WriteOptions options{.locks = {"receipt " + receipt.id}};
    if (!receipt.answer.empty()) options.locks.insert("answers " + receipt.project);
    return write_if(options, [&](Connection& connection) {
      if (!take(connection, "receipts", receipt.id, expected)) return false;
      connection.execute(Query("DELETE FROM answers WHERE receipt = ?", {receipt.id}));
      if (receipt.document.empty()) return true;
      keep_answer(connection, receipt);
      connection.execute(Query("INSERT INTO receipts (id, document, expires_at) VALUES (?, ?, ?)",
                               {receipt.id, receipt.document, stored(receipt.expires_at)}));
      return true;
    });
  }

  std::optional<Receipt> find_receipt(const std::string& id) override {
    // Release 0.1.0 replaces a receipt without deleting its answer, so the two must also expire together.
    const Query query(
        "SELECT id, document, receipts.expires_at, COALESCE(body, '') FROM receipts"
        " LEFT JOIN answers ON receipt = id AND answers.expires_at = receipts.expires_at WHERE id = ?",
        {id});
    return first(database_.select(query, [](const Row& row) {
      return Receipt{.id = row.text(0), .document = row.text(1), .expires_at = row.time(2), .answer = row.text(3)};
    }));
  }

 private:
  bool write_if(const WriteOptions& options, const std::function<bool(Connection&)>& work) {
    bool written = false;
    database_.write(options, [&](Connection& connection) { written = work(connection); });
    return written;
  }

  // It waits for the disk, since a power cut must never bring back a key, a project or a wider ceiling.
  bool change_project(const std::string& project, Urgency urgency, std::span<Event> events,
                      const std::function<bool(Connection&)>& work) {
    return write_with_events(database_, {.urgency = urgency, .sync = true}, project, events, work);
  }

  bool change_key(const std::string& project, Urgency urgency, const Query& query, std::span<Event> events) {
    return change_project(project, urgency, events,
                          [&](Connection& connection) { return change_one_row(connection, query, events); });
  }

  std::vector<ProjectRecord> projects(const Query& query) {
    return database_.select(query, [](const Row& row) { return ProjectRecord{row.text(0), row.text(1)}; });
  }

  std::vector<KeyRecord> keys_where(const std::string& condition, const std::string& value) {
    const Query query("SELECT id, project, name, hash, created_at, expires_at FROM api_keys WHERE " + condition,
                      {value});
    return database_.select(query, [](const Row& row) {
      return KeyRecord{row.text(0), row.text(1), row.text(2), row.text(3), row.time(4), row.optional_time(5)};
    });
  }

  Database& database_;
};

}  // namespace

std::unique_ptr<ProjectStore> make_project_store(Database& database) {
  return std::make_unique<SqlProjectStore>(database);
}

}  // namespace sandmoat::sql
