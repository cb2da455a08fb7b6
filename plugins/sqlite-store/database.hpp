#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <sandmoat/descriptors.hpp>

#include "connection.hpp"
#include "files.hpp"

namespace sandmoat::sqlite {

/// A SQLite file that several hosts may have open. Each holds a lock in a second file for as long as it lives.
class SqliteDatabase : public sql::Database {
 public:
  /// With `sync`, a commit waits for the disk, and so also survives a power cut.
  SqliteDatabase(std::string path, bool sync, Duration timeout);
  ~SqliteDatabase() override;

  void read(const Work& work) override;
  void write(const sql::WriteOptions& options, const Work& work) override;
  [[nodiscard]] std::string serial_type() const override { return "INTEGER PRIMARY KEY AUTOINCREMENT"; }
  bool has_table(sql::Connection& connection, const std::string& name) override;
  void join(const std::string& host) override;
  bool is_alive(const std::string& host) override;

 private:
  using Steady = std::chrono::steady_clock;

  /// A connection, which is opened at its first use, and its state. One caller uses it at a time.
  struct Session {
    std::unique_ptr<SqliteConnection> connection;
    Steady::time_point give_up_at;
    std::string file;           ///< The database's path with links resolved, beside which SQLite keeps its other files.
    std::optional<bool> syncs;  ///< Empty until its first write.
  };

  /// Runs `work` for a caller who has been waiting `since` then. An `Error` that it throws names the file.
  void use(Session& session, Steady::time_point since, const Work& work);
  std::unique_ptr<Session> take_reader(Steady::time_point give_up_at);
  void open(Session& session) const;
  static void set_sync(Session& session, bool sync);
  static void save_lost_log(const Session& session, const std::vector<std::string>& lost);
  /// Throws if the files that this host has open are no longer the store, unless they were found in place within the
  /// last `trusted`.
  void require_in_place(Session& session, Duration trusted);
  void enable_wal(sql::Connection& connection);
  void keep_log_short();

  std::string path_;
  bool sync_;
  Duration timeout_;
  Fd locks_;
  OpenFiles files_;
  std::atomic<off_t> known_size_ = 0;
  std::atomic<Steady::time_point> in_place_at_ = Steady::time_point::min();

  std::timed_mutex writer_mutex_;
  Session writer_;
  bool wal_enabled_ = false;
  int log_pages_ = 0;  // After the last commit.
  bool has_written_ = false;
  std::jthread first_checkpoint_;

  std::atomic<std::int64_t> reads_ = 0;
  std::mutex readers_mutex_;
  std::condition_variable reader_freed_;
  int busy_readers_ = 0;
  std::vector<std::unique_ptr<Session>> idle_readers_;
};

}  // namespace sandmoat::sqlite
