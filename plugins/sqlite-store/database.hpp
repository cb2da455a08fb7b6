#pragma once

#include <mutex>
#include <optional>
#include <string>

#include <sandmoat/fd.hpp>

#include "common/sql.hpp"

namespace sandmoat::sqlite {

/// A SQLite file that several hosts may have open. Each holds a lock in a second file for as long as it lives.
class SqliteDatabase : public sql::Database {
 public:
  /// With `sync`, a commit waits for the disk, and so also survives a power cut.
  SqliteDatabase(std::string path, bool sync);

  void read(const Work& work) override;
  void write(const Work& work) override;
  [[nodiscard]] std::string serial_type() const override { return "INTEGER PRIMARY KEY AUTOINCREMENT"; }
  bool has_table(sql::Connection& connection, const std::string& name) override;
  void join(const std::string& host) override;
  bool is_alive(const std::string& host) override;

 private:
  sql::Connection open();
  /// Runs `action`, turning what Poco throws into an `Error` that names the file.
  void explained(const std::function<void()>& action) const;

  std::string path_;
  bool sync_;
  Fd locks_;
  std::mutex mutex_;
  std::optional<sql::Connection> connection_;
  std::mutex reader_mutex_;
  std::optional<sql::Connection> reader_;
  bool logging_ahead_ = false;
};

}  // namespace sandmoat::sqlite
