#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "sql/sql.hpp"

namespace sandmoat::sqlite {

/// Notices when a file that we hold open is no longer the one at its path. SQLite would go on writing to it, and those
/// records would vanish with the process.
class OpenFiles {
 public:
  /// Remembers which file is at `path` now, unless one is remembered already. False if there is none.
  bool remember(const std::string& path);
  /// The paths of the remembered files that have been deleted or replaced.
  std::vector<std::string> lost();

 private:
  std::mutex mutex_;
  std::map<std::string, std::pair<dev_t, ino_t>> inodes_;
};

/// The length of a file, which is 0 if it is missing.
off_t size_of(const std::string& path);

/// Whether the file system of `path` has no block left for this user.
bool is_full(const std::string& path);

/// Keeps room allocated beyond the end of the write-ahead log, where no other program can take it. Throws `no_space`
/// if what is left of that room is kept for writes that are more urgent than this one.
void require_room(const std::string& log, sql::Urgency urgency);

}  // namespace sandmoat::sqlite
