#include "database.hpp"

#include <sys/stat.h>

#include <algorithm>

#include <sqlite3.h>

#include "sql/migrations.hpp"

namespace sandmoat::sqlite {
namespace {

using std::chrono::steady_clock;

constexpr off_t setup_byte = 0;
constexpr int max_readers = 8;
// A short command reads fewer times than this, and opening a second connection would take it longer than all its reads.
constexpr std::int64_t reads_on_writer = 100;
// For this long after the files were seen to be in place, a read does not look again.
constexpr Duration in_place_for{10};

flock lock_at(off_t byte, short type) { return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1}; }

// FNV-1a. Every release must map a host to the same byte, so this is part of the format.
off_t byte_of(const std::string& host) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char character : host) hash = (hash ^ static_cast<unsigned char>(character)) * 0x100'0000'01b3;
  return static_cast<off_t>(hash >> 2U) + 1;
}

// SQLite's own handler sleeps for up to 100 ms at a time, which starves one of many short-lived hosts.
int retry_when_busy(void* give_up_at, int tries) {
  ::usleep(tries < 50 ? 200 : 1000);
  return steady_clock::now() < *static_cast<steady_clock::time_point*>(give_up_at) ? 1 : 0;
}

}  // namespace

SqliteDatabase::SqliteDatabase(std::string path, bool sync, Duration timeout)
    : path_(std::move(path)), sync_(sync), timeout_(timeout) {
  const std::string locks = path_ + "-hosts";
  locks_.reset(checked(::open(locks.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), locks));
  // SQLite would make the file readable by all. It is not opened here, as closing it would drop SQLite's locks.
  ::mknod(path_.c_str(), S_IFREG | 0600, 0);
  files_.remember(locks);
  files_.remember(path_);
}

void SqliteDatabase::open(Session& session) const {
  auto connection = std::make_unique<SqliteConnection>(path_);
  sqlite3* handle = connection->handle();
  ::sqlite3_busy_handler(handle, retry_when_busy, &session.give_up_at);
  // A checkpoint at the end would double the time of a short `sandmoat run`. See `keep_log_short`.
  ::sqlite3_db_config(handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  session.file = ::sqlite3_db_filename(handle, "main");
  session.connection = std::move(connection);
}

void SqliteDatabase::set_sync(Session& session, bool sync) {
  if (session.syncs == sync) return;
  session.connection->execute(sync ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  session.syncs = sync;
}

// The newest records are only in the log, which we still have open. They are saved into the database, unless another
// process has begun a new log.
void SqliteDatabase::save_lost_log(const Session& session, const std::vector<std::string>& lost) {
  const std::string log = session.file + "-wal";
  if (session.connection && std::ranges::find(lost, log) != lost.end() && size_of(log) == 0) {
    ::sqlite3_wal_checkpoint_v2(session.connection->handle(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  }
}

SqliteDatabase::~SqliteDatabase() {
  first_checkpoint_ = {};
  save_lost_log(writer_, files_.lost());
}

void SqliteDatabase::require_in_place(Session& session, Duration trusted) {
  const auto now = steady_clock::now();
  if (now < in_place_at_.load() + trusted) return;
  in_place_at_ = steady_clock::time_point::min();
  if (const auto lost = files_.lost(); !lost.empty()) {
    save_lost_log(session, lost);
    throw Error(code::unavailable, lost.front() + " was deleted or replaced while it was in use; restart sandmoat");
  }
  // A database shrinks only if it is vacuumed, or if something is copied over it. A new connection has no cached pages
  // that would hide the damage.
  const off_t known = known_size_;
  const off_t size = size_of(path_);
  if (size < known) {
    Session fresh{.give_up_at = session.give_up_at};
    if (size > 0) open(fresh);
    if (size == 0 || fresh.connection->select(sql::Query("PRAGMA quick_check(1)")).at(0).text(0) != "ok") {
      throw Error(code::unavailable, "it was overwritten while it was in use; stop sandmoat, and restore a backup");
    }
  }
  known_size_ = size;
  in_place_at_ = now;
}

// The time in the queue counts, or behind a stuck lock each caller would wait for the timeouts of all before it.
void SqliteDatabase::use(Session& session, steady_clock::time_point since, const Work& work) {
  session.give_up_at = since + timeout_;
  try {
    require_in_place(session, in_place_for);
    if (!session.connection) open(session);
    work(*session.connection);
    // From its first use of the log, a connection keeps others from removing these two in the ordinary way.
    if (files_.remember(session.file + "-wal")) files_.remember(session.file + "-shm");
  } catch (const Error& error) {
    if (error.code() != code::unavailable && error.code() != code::no_space) throw;
    if (is_full(path_)) throw Error(code::no_space, "cannot write the store " + path_ + ": the disk is full");
    throw Error(error.code(), "cannot use the store " + path_ + ": " + error.what());
  }
}

std::unique_ptr<SqliteDatabase::Session> SqliteDatabase::take_reader(steady_clock::time_point give_up_at) {
  std::unique_lock lock(readers_mutex_);
  if (!reader_freed_.wait_until(lock, give_up_at, [this] { return busy_readers_ < max_readers; })) {
    throw Error(code::unavailable, "the store " + path_ + " is too slow to take more work");
  }
  ++busy_readers_;
  if (idle_readers_.empty()) return std::make_unique<Session>();
  auto reader = std::move(idle_readers_.back());
  idle_readers_.pop_back();
  return reader;
}

// Reads have connections of their own, so that a read waits for no write, and no write for a read.
void SqliteDatabase::read(const Work& work) {
  const auto since = steady_clock::now();
  if (reads_++ < reads_on_writer) {
    // ThreadSanitizer understands a timed lock only on the system clock.
    const auto soon = std::chrono::system_clock::now() + std::chrono::milliseconds(2);
    if (const std::unique_lock guard(writer_mutex_, soon); guard) return use(writer_, since, work);
  }
  auto reader = take_reader(since + timeout_);
  const ScopeGuard give_back([&] {
    const std::scoped_lock lock(readers_mutex_);
    idle_readers_.push_back(std::move(reader));
    --busy_readers_;
    reader_freed_.notify_one();
  });
  use(*reader, since, work);
}

// Not before the first write, so that a store which is refused stays untouched. Two hosts that switch a new file at
// once would deadlock, which SQLite reports without waiting.
void SqliteDatabase::enable_wal(sql::Connection& connection) {
  const flock take = lock_at(setup_byte, F_WRLCK);
  for (int tries = 0; ::fcntl(locks_.get(), F_OFD_SETLK, &take) < 0; ++tries) {
    if (errno != EAGAIN) throw Error(code::unavailable, errno_text(errno));
    if (retry_when_busy(&writer_.give_up_at, tries) == 0) throw Error(code::unavailable, "another host has it locked");
  }
  const auto release = [](const Fd* locks) {
    const flock give = lock_at(setup_byte, F_UNLCK);
    ::fcntl(locks->get(), F_OFD_SETLK, &give);
  };
  const std::unique_ptr<const Fd, decltype(release)> held(&locks_, release);
  connection.execute("PRAGMA journal_mode = WAL");
  const auto note_length = [](void* pages, sqlite3* /*handle*/, const char* /*database*/, int length) {
    *static_cast<int*>(pages) = length;
    return SQLITE_OK;
  };
  ::sqlite3_wal_hook(writer_.connection->handle(), note_length, &log_pages_);  // This replaces automatic checkpoints.
  wal_enabled_ = true;
}

// The log stays when the last host leaves, and the next host has to read all of it. A checkpoint shortens it, but waits
// for the disk. A command's first write is followed by the start of its sandbox, so that is when it costs least.
// If one fails, the log still has the pages, and a later one tries again.
void SqliteDatabase::keep_log_short() {
  const auto checkpoint = [this] { ::sqlite3_wal_checkpoint(writer_.connection->handle(), "main"); };
  const int pages = std::exchange(log_pages_, 0);
  if (pages == 0) return;
  const bool first = !std::exchange(has_written_, true);
  if (first && pages >= 200) {
    first_checkpoint_ = std::jthread([this, checkpoint] {
      const std::scoped_lock guard(writer_mutex_);
      checkpoint();
    });
  } else if (pages >= 400) {
    checkpoint();
  }
}

void SqliteDatabase::write(const sql::WriteOptions& options, const Work& work) {
  const auto since = steady_clock::now();
  const std::scoped_lock guard(writer_mutex_);
  use(writer_, since, [&](sql::Connection& connection) {
    require_in_place(writer_, {});
    if (!wal_enabled_) enable_wal(connection);
    set_sync(writer_, sync_ || options.sync);
    connection.execute("BEGIN IMMEDIATE");
    try {
      require_room(writer_.file + "-wal", options.urgency);
      if (known_format() > 0) sql::require_readable(connection, known_format());
      work(connection);
      connection.execute("COMMIT");
    } catch (...) {
      // After some errors SQLite has rolled back already, and this fails harmlessly.
      ::sqlite3_exec(writer_.connection->handle(), "ROLLBACK", nullptr, nullptr, nullptr);
      throw;
    }
    require_in_place(writer_, in_place_for);  // The files may have gone while this write waited.
  });
  keep_log_short();
}

bool SqliteDatabase::has_table(sql::Connection& connection, const std::string& name) {
  return !connection.select(sql::Query("SELECT name FROM sqlite_master WHERE name = ?", {name})).empty();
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
