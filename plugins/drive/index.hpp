#pragma once

#include "database.hpp"
#include "storage.hpp"

namespace sandmoat::drive {

struct Totals {
  std::int64_t bytes = 0;
  std::int64_t entries = 0;
};

struct Hit {
  Entry file;
  std::string snippet;
};

struct Found {
  std::vector<Hit> hits;  ///< Best first.
  bool complete = true;   ///< All of every file was searched as text.
};

/// What a project's storage holds, with the words in it. It is a cache, in which the root has no entry.
class Index {
 public:
  /// Of each file.
  static constexpr std::size_t max_text = 1 * MiB;

  /// It keeps at most `room` bytes of text.
  Index(const std::string& file, std::int64_t room);

  Database& database() { return database_; }
  /// Small values that go with the index. Empty if it has none of that name.
  std::string fact(const std::string& name);
  void set_fact(const std::string& name, const std::string& value);

  std::optional<Entry> find(const std::string& path);
  /// In the order of their paths.
  std::vector<Entry> children(const std::string& folder, const std::string& after, std::int64_t limit);
  Totals totals();
  /// The length of the longest path beneath a folder, and the most names in one.
  std::pair<std::size_t, std::size_t> extent_of(const std::string& folder);

  /// Adds or replaces it. `start` is how the file begins, or null if that has not been read.
  void put(const Entry& entry, const std::string* start);
  /// Makes it hold just what `scan` visits at `path` and beneath, with the folders that lead there.
  void replace(const std::string& path, const std::function<void(const Storage::Visit&)>& scan);

  /// Files whose text it lacks, and has room for.
  std::vector<Entry> unread(const std::string& folder, std::int64_t limit);
  Found search(const std::string& expression, const std::string& folder, std::int64_t limit);

 private:
  std::int64_t id_of(const std::string& path);
  std::int64_t room_left();

  Database database_;
  std::int64_t room_;
};

}  // namespace sandmoat::drive
