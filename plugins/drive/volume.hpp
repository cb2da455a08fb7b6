#pragma once

#include <atomic>
#include <mutex>

#include <sandmoat/descriptors.hpp>

#include "change_log.hpp"

namespace sandmoat::drive {

struct Bounds {
  std::int64_t bytes = 0;
  std::int64_t entries = 0;
};

/// On whose behalf something is done.
struct Order {
  Bounds bounds;
  std::stop_token stop;
};

inline Error missing(const std::string& path) { return {code::not_found, "the drive has no '" + path + "'"}; }

/// One project's files. The storage has the truth, and each use of the index first brings that up to date.
class Volume {
 public:
  Volume(Host& host, Storage& storage, const std::string& project, const std::string& index_file,
         std::int64_t index_room);

  /// Calls `use` with the index, which nobody else has meanwhile.
  void with_index(const std::stop_token& stop, const std::function<void(Index&)>& use);

  /// These two go to the storage, as in `Storage`.
  std::optional<Entry> find_file(const std::string& path);
  std::unique_ptr<Reader> read(Entry file, std::int64_t first, std::int64_t length, const std::stop_token& stop);

  Found search(const std::string& query, const std::string& folder, std::int64_t limit, const std::stop_token& stop);

  /// These three make the folders that are missing, and return whether the path is new. `body` may be null.
  bool write(const Order& order, const std::string& path, Reader* body, std::int64_t least_size);
  bool make_folder(const Order& order, const std::string& path);
  bool move(const Order& order, const std::string& from, const std::string& to);
  void remove(const Order& order, const std::string& path, bool recursive);

 private:
  [[nodiscard]] std::string key_of(const std::string& path) const;
  void transact(const std::function<void(Index&)>& use);
  void catch_up(Index& index);
  void rescan(Index& index, const std::string& path);
  bool is_empty_folder(const std::string& path);
  void change(Index& index, const Order& order, const std::vector<std::string>& paths,
              const std::function<void()>& step);
  void make_parents(Index& index, const std::string& path);
  ChangeLog log_of(Index& index) { return {storage_, index, project_ + "/changes"}; }

  Host& host_;
  Storage& storage_;
  std::string project_;
  std::string index_file_;
  std::int64_t index_room_;
  std::timed_mutex mutex_;
  Fd lock_;  // Against the other hosts on this state folder.
  std::unique_ptr<Index> index_;
  // While its disk is nearly full, the index is in memory and has no text. Files can then still be listed and deleted.
  bool index_in_memory_ = false;
  std::chrono::steady_clock::time_point avoid_disk_until_;
  std::atomic<std::int64_t> arriving_ = 0;
};

}  // namespace sandmoat::drive
