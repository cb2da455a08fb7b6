#include "database.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <Poco/Data/SQLite/Connector.h>
#include <Poco/Data/SQLite/Utility.h>
#include <Poco/Data/Session.h>
#include <sqlite3.h>

namespace sandmoat::sqlite {
namespace {

constexpr int busy_limit_ms = 30'000;
constexpr off_t setup_byte = 0;

flock lock_at(off_t byte, short type) { return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1}; }

// FNV-1a. Every release must map a host to the same byte, so this is part of the format.
off_t byte_of(const std::string& host) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char character : host) hash = (hash ^ static_cast<unsigned char>(character)) * 0x100'0000'01b3;
  return static_cast<off_t>(hash >> 2U) + 1;
}

// SQLite's own handler sleeps for up to 100 ms at a time, which starves one of many short-lived hosts.
int retry_when_busy(void* /*context*/, int tries) {
  ::usleep(tries < 50 ? 200 : 1000);
  return tries < busy_limit_ms ? 1 : 0;
}

}  // namespace

SqliteDatabase::SqliteDatabase(std::string path, bool sync) : path_(std::move(path)), sync_(sync) {
  static std::once_flag registered;
  std::call_once(registered, Poco::Data::SQLite::Connector::registerConnector);
  const std::string locks = path_ + "-hosts";
  locks_.reset(checked(::open(locks.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), locks));
  // SQLite would make the file readable by all. It is not opened here, as closing it would drop SQLite's locks.
  ::mknod(path_.c_str(), S_IFREG | 0600, 0);
  explained([&] { connection_.emplace(open()); });
}

sql::Connection SqliteDatabase::open() {
  sql::Connection connection(Poco::Data::SQLite::Connector::KEY, path_);
  sqlite3* handle = Poco::Data::SQLite::Utility::dbHandle(connection.session());
  ::sqlite3_busy_handler(handle, retry_when_busy, nullptr);
  // A checkpoint waits for the disk twice, which would double the time of a short `sandmoat run`. So the log stays
  // when the last host leaves, and is kept short instead, since the next host has to read all of it.
  ::sqlite3_db_config(handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  ::sqlite3_wal_autocheckpoint(handle, 256);
  connection.execute(sync_ ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  return connection;
}

void SqliteDatabase::explained(const std::function<void()>& action) const {
  try {
    action();
  } catch (const Poco::Exception& error) {
    struct statvfs volume{};
    if (::statvfs(path_.c_str(), &volume) == 0 &&
        (volume.f_bavail < 16 || (volume.f_files > 0 && volume.f_favail == 0))) {
      throw Error(code::no_space, "cannot write the store " + path_ + ": the disk is full");
    }
    throw Error(code::unavailable, "cannot use the store " + path_ + ": " + error.displayText());
  } catch (const Error& error) {
    if (error.code() != code::unavailable) throw;
    throw Error(error.code(), path_ + ": " + error.what());
  }
}

// A write may be waiting for another process. Readers do not wait with it, but most hosts never need their connection.
void SqliteDatabase::read(const Work& work) {
  if (const std::unique_lock guard(mutex_, std::try_to_lock); guard) {
    return explained([&] { work(connection_.value()); });
  }
  const std::scoped_lock guard(reader_mutex_);
  explained([&] { work(reader_ ? *reader_ : reader_.emplace(open())); });
}

void SqliteDatabase::write(const Work& work) {
  const std::scoped_lock guard(mutex_);
  explained([&] {
    sql::Connection& connection = connection_.value();
    if (!logging_ahead_) {
      // Not before the first write, so that a store which is refused stays untouched. Two hosts that switch a new
      // file at once would deadlock, which SQLite reports without waiting.
      const flock take = lock_at(setup_byte, F_WRLCK);
      checked(::fcntl(locks_.get(), F_OFD_SETLKW, &take), "cannot lock the store");
      const auto release = [](const Fd* locks) {
        const flock give = lock_at(setup_byte, F_UNLCK);
        ::fcntl(locks->get(), F_OFD_SETLK, &give);
      };
      const std::unique_ptr<const Fd, decltype(release)> held(&locks_, release);
      connection.select(sql::Query("PRAGMA journal_mode = WAL"), 1);
      logging_ahead_ = true;
    }
    connection.execute("BEGIN IMMEDIATE");
    try {
      work(connection);
      connection.execute("COMMIT");
    } catch (...) {
      // After some errors SQLite has rolled back already, and this fails harmlessly.
      ::sqlite3_exec(Poco::Data::SQLite::Utility::dbHandle(connection.session()), "ROLLBACK", nullptr, nullptr,
                     nullptr);
      throw;
    }
  });
}

bool SqliteDatabase::has_table(sql::Connection& connection, const std::string& name) {
  return !connection.select(sql::Query("SELECT name FROM sqlite_master WHERE name = ?", {name}), 1).empty();
}

void SqliteDatabase::join(const std::string& host) {
  const flock take = lock_at(byte_of(host), F_WRLCK);
  checked(::fcntl(locks_.get(), F_OFD_SETLK, &take), "cannot lock this host's place in the store");
}

bool SqliteDatabase::is_alive(const std::string& host) {
  flock probe = lock_at(byte_of(host), F_WRLCK);
  checked(::fcntl(locks_.get(), F_OFD_GETLK, &probe), "cannot test another host's lock");
  return probe.l_type != F_UNLCK;
}

}  // namespace sandmoat::sqlite
