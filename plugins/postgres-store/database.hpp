#pragma once

#include "leases.hpp"
#include "notifications.hpp"

namespace sandmoat::postgres {

/// A PostgreSQL database, on which the writes of different projects run side by side.
///
/// A project's writes take turns, so its events are committed in the order of their `seq`. Those of different projects
/// are not: 8 may be committed while 7 is still in flight. A reader of all events who saw 8 would move its cursor past
/// 7, and miss it. So before a write numbers its events, it publishes its *floor*, which is the last number that has
/// been given out. It does so by holding a shared advisory lock whose key is that number. Such a lock blocks nobody,
/// anyone can read it in `pg_locks`, and it lasts until the write is visible or undone. A reader of all events reads no
/// further than the lowest floor.
class PostgresDatabase : public sql::Database {
 public:
  PostgresDatabase(RotatingSecret url, Duration timeout, Duration lease, Host& host)
      : host_(host), server_{std::move(url), timeout}, leases_(server_, lease, host) {}

  void read(const Work& work) override { readers_.use(work); }
  void write(const sql::WriteOptions& options, const Work& work) override;
  void write_alone(const Work& work) override;
  bool try_append(const sql::WriteOptions& options, std::span<Event> events) override;
  std::int64_t settled_seq(const EventQuery& query) override;
  std::int64_t settled_seq_now() override { return progress().settled; }

  [[nodiscard]] std::string serial_type() const override { return "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"; }
  [[nodiscard]] std::vector<std::string> own_schema(int format) const override;
  [[nodiscard]] std::string byte_length(const std::string& column) const override {
    return "octet_length(" + column + ")";
  }
  [[nodiscard]] std::string bytewise(const std::string& column) const override { return column + R"( COLLATE "C")"; }
  [[nodiscard]] std::string unless_locked(const std::string& table, const std::string& condition) const override {
    return "ctid = ANY (ARRAY(SELECT ctid FROM " + table + " WHERE " + condition + " FOR UPDATE SKIP LOCKED))";
  }
  bool has_table(sql::Connection& connection, const std::string& name) override;

  void join(const std::string& host) override { leases_.join(host); }
  bool is_alive(const std::string& host) override { return leases_.is_alive(host); }
  void announce(const EventSource& source, bool changed) override { announcer_.announce(source, changed); }
  ScopeGuard watch(Store::Watcher watcher) override;

 private:
  struct Progress {
    std::int64_t newest = 0;   ///< The greatest `seq` that is committed.
    std::int64_t settled = 0;  ///< The lowest floor, if that is lower.
  };
  Progress progress();
  std::int64_t await_writes_in_flight();

  Host& host_;
  Server server_;
  // Reads have connections of their own, so that a lookup of a key or an identity never waits behind stuck writes.
  Pool readers_{server_, true};
  Pool writers_{server_};
  Leases leases_;
  Announcer announcer_{server_, host_};
  std::atomic<std::int64_t> stalled_floor_ = -1;  // A reader has already waited in vain for the write with this floor.
};

}  // namespace sandmoat::postgres
