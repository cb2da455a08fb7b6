#pragma once

#include <atomic>
#include <mutex>
#include <string>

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
  void write(const Work& work) override { write_with({}, work); }
  void write_with(const sql::WriteOptions& options, const Work& work) override;
  [[nodiscard]] std::string serial_type() const override { return "INTEGER PRIMARY KEY AUTOINCREMENT"; }
  bool has_table(sql::Connection& connection, const std::string& name) override;
  void join(const std::string& host) override;
  bool is_alive(const std::string& host) override;

 private:
  /// A connection, for one caller at a time.
  struct Line {
    std::mutex mutex;
    std::unique_ptr<SqliteConnection> connection;
    std::chrono::steady_clock::time_point give_up_at;
    std::string file;  ///< The database's path with links resolved, beside which SQLite keeps its other files.
    bool syncs = false;
  };

  /// Runs `work` on a line that the caller has held or waited for `since`. An `Error` then names the file.
  void use(Line& line, std::chrono::steady_clock::time_point since, const Work& work);
  void open(Line& line) const;
  static void set_sync(Line& line, bool sync);
  static void save_lost_log(const Line& line, const std::vector<std::string>& lost);
  /// Throws if the files that this host has open are no longer the store.
  void require_in_place(Line& line);
  void log_ahead(sql::Connection& connection);

  std::string path_;
  bool sync_;
  Duration timeout_;
  Fd locks_;
  OpenFiles files_;
  std::atomic<off_t> known_size_ = 0;
  Line writer_;
  Line reader_;
  bool logging_ahead_ = false;
};

}  // namespace sandmoat::sqlite
