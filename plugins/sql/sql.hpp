#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <sandmoat/scope_guard.hpp>
#include <sandmoat/store.hpp>

namespace sandmoat::sql {

using Value = std::variant<std::int64_t, std::string>;

/// Times are stored as Unix milliseconds, with 0 for none.
inline Value stored(const std::optional<Time>& time) { return time.value_or(Time()).time_since_epoch().count(); }

/// A row, with every column read as text. No column of ours is ever NULL.
struct Row {
  std::vector<std::string> columns;
  [[nodiscard]] const std::string& text(std::size_t index) const { return columns.at(index); }
  [[nodiscard]] std::int64_t integer(std::size_t index) const { return std::stoll(columns.at(index)); }
  [[nodiscard]] Time time(std::size_t index) const { return Time(Duration(integer(index))); }
  [[nodiscard]] std::optional<Time> optional_time(std::size_t index) const {
    return integer(index) == 0 ? std::nullopt : std::optional(time(index));
  }
};

/// SQL in the making. Values are only ever bound, never pasted in.
class Query {
 public:
  /// Each `?` in `sql` stands for the next of `values`.
  explicit Query(const std::string& sql, std::vector<Value> values = {}) { add(sql, std::move(values)); }
  Query& add(const std::string& sql, std::vector<Value> values = {});
  /// Adds a query that has been made apart from this one.
  Query& add(const Query& part);
  /// Adds "`column` IN (...)" behind AND, unless there are no `options`.
  Query& add_in(const std::string& column, const std::vector<std::string>& options);
  /// The same with NOT IN.
  Query& add_not_in(const std::string& column, const std::vector<std::string>& options);
  /// Adds "`column` = ..." behind AND, unless `value` is empty.
  Query& add_equal(const std::string& column, const std::string& value);

  /// With its parameters written as $1, $2 and so on.
  [[nodiscard]] std::string sql() const;
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

 private:
  std::string sql_;
  std::vector<Value> values_;
};

/// One connection, used by one thread at a time.
class Connection : public Interface {
 public:
  /// Returns how many rows it changed.
  std::size_t execute(const Query& query) { return run(query).changed; }
  std::size_t execute(const std::string& sql) { return execute(Query(sql)); }
  std::vector<Row> select(const Query& query) { return run(query).rows; }

 protected:
  struct Outcome {
    std::vector<Row> rows;
    std::size_t changed = 0;
  };
  virtual Outcome run(const Query& query) = 0;
};

/// The `timeout` among a store's settings.
Duration timeout_in(const Settings& settings, const std::string& plugin);
inline constexpr Setting timeout_setting{"timeout", SettingType::duration,
                                         "How long a call may wait for the database. Default: 30s."};

/// Which writes get the room that a database keeps for when its disk is full.
enum class Urgency : std::uint8_t {
  ordinary,    ///< None of it.
  cleanup,     ///< Most of it. Such a write records that work has ended, or that room is being freed.
  revocation,  ///< All of it.
};

struct WriteOptions {
  Urgency urgency = Urgency::ordinary;
  bool sync = false;  ///< The commit waits for the disk, whatever the database's settings say.
  /// Two writes that name the same lock do not overlap. A database may also keep all writes apart.
  std::set<std::string> locks;
  bool has_events = false;

  /// The same for a write that stores `events`, and changes what belongs to `project`. It locks that project and those
  /// of the events, so that each project's events are committed in the order of their `seq`.
  [[nodiscard]] WriteOptions in_project(const std::string& project, std::span<const Event> events) const;
};

/// What differs between databases.
class Database : public Interface {
 public:
  using Work = std::function<void(Connection&)>;

  virtual void read(const Work& work) = 0;
  /// Runs `work` in a transaction, and rolls it back if anything throws. Each statement sees what was committed before
  /// the write had its locks. Throws `unavailable` if the store's format has moved out of this release's reach.
  virtual void write(const WriteOptions& options, const Work& work) = 0;
  /// Runs a migration, which no other write overlaps. Its statements may take any time.
  virtual void write_alone(const Work& work) { write({Urgency::cleanup}, work); }
  /// A faster way to store events, if there is one. After false, the caller must store them with `write`.
  virtual bool try_append(const WriteOptions& /*options*/, std::span<Event> /*events*/) { return false; }
  /// A `seq` up to which the events that `query` can match are all committed, so that no more will appear.
  virtual std::int64_t settled_seq(const EventQuery& query);
  /// The same for all events. It does not wait for the writes in flight.
  virtual std::int64_t settled_seq_now() { return settled_seq({}); }

  /// The newest format that this release knows. It is 0 until the store has been migrated.
  [[nodiscard]] std::int64_t known_format() const { return known_format_; }
  void set_known_format(std::int64_t format) { known_format_ = format; }

  /// The column type of a primary key that counts up and is never reused.
  [[nodiscard]] virtual std::string serial_type() const = 0;
  /// The statements that only this database needs, in the migration to `format`.
  [[nodiscard]] virtual std::vector<std::string> own_schema(int /*format*/) const { return {}; }
  /// An expression for the length of a text column in bytes.
  [[nodiscard]] virtual std::string byte_length(const std::string& column) const {
    return "length(CAST(" + column + " AS BLOB))";
  }
  /// An expression by which a text column is compared byte by byte.
  [[nodiscard]] virtual std::string bytewise(const std::string& column) const { return column; }
  /// A condition for the rows of `table` that meet `condition`, without those that another write has locked.
  [[nodiscard]] virtual std::string unless_locked(const std::string& /*table*/, const std::string& condition) const {
    return condition;
  }
  virtual bool has_table(Connection& connection, const std::string& name) = 0;
  virtual void join(const std::string& host) = 0;
  virtual bool is_alive(const std::string& host) = 0;
  /// Tells those who watch of a source's new events, which have been committed. It does not block.
  virtual void announce(const EventSource& /*source*/, bool /*changed*/) {}
  /// As `Store::watch`.
  virtual ScopeGuard watch(Store::Watcher /*watcher*/) { return {}; }

  /// One query, with `convert` applied to each row.
  template <class Convert>
  auto select(const Query& query, Convert convert) {
    std::vector<std::invoke_result_t<Convert, const Row&>> found;
    read([&](Connection& connection) {
      for (const Row& row : connection.select(query)) found.push_back(convert(row));
    });
    return found;
  }
  /// One query that gives one number.
  std::int64_t number(const Query& query) {
    return select(query, [](const Row& row) { return row.integer(0); }).at(0);
  }
  /// One statement. Returns how many rows it changed.
  std::size_t change(const Query& query, const WriteOptions& options = {}) {
    std::size_t changed = 0;
    write(options, [&](Connection& connection) { changed = connection.execute(query); });
    return changed;
  }

 private:
  std::int64_t known_format_ = 0;
};

template <class T>
std::optional<T> first(std::vector<T> found) {
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

}  // namespace sandmoat::sql
