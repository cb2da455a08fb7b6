#include "index.hpp"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <unordered_set>

#include "paths.hpp"
#include "words.hpp"

namespace sandmoat::drive {
namespace {

// A change to this needs a new name for the file. `text` is the size of an entry's in `words`, or null while it is
// unread. `partial` is set for a file that was read, but is longer than `max_text` or is not all text.
constexpr const char* schema = R"(
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 8388608;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
  path TEXT NOT NULL UNIQUE, folder INTEGER, size INTEGER, modified INTEGER, version TEXT,
  id INTEGER PRIMARY KEY, parent TEXT, text INTEGER, partial INTEGER);
CREATE INDEX IF NOT EXISTS by_parent ON entries (parent, path);
CREATE INDEX IF NOT EXISTS unread ON entries (path) WHERE text IS NULL;
CREATE INDEX IF NOT EXISTS incomplete ON entries (path) WHERE text IS NULL OR partial;
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(name, parent, body, tokenize = 'unicode61 remove_diacritics 2');
CREATE TABLE IF NOT EXISTS totals AS SELECT 0 AS bytes, 0 AS entries, 0 AS text;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN
  UPDATE totals SET bytes = bytes + new.size, entries = entries + 1, text = text + ifnull(new.text, 0);
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN
  UPDATE totals SET bytes = bytes - old.size, entries = entries - 1, text = text - ifnull(old.text, 0);
  DELETE FROM words WHERE rowid = old.id;
END;
)";

Entry entry_in(const Row& row) { return {row.text(0), row.number(1) != 0, row.number(2), row.number(3), row.text(4)}; }

// As UTF-8, with U+FFFD for what cannot be decoded. A file is in UTF-8 unless its byte order mark says otherwise.
std::string decoded(const std::string& bytes) {
  const auto size = static_cast<std::int32_t>(bytes.size());
  std::int32_t mark = 0;
  UErrorCode status = U_ZERO_ERROR;
  const char* encoding = ::ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  std::string text;
  return icu::UnicodeString(bytes.data() + mark, size - mark, encoding != nullptr ? encoding : "UTF-8")
      .toUTF8String(text);
}

// The paths beneath a folder are those from the first of these up to the second.
std::pair<std::string, std::string> span_of(const std::string& folder) {
  return folder.empty() ? std::pair<std::string, std::string>("", "\xff") : std::pair(folder + "/", folder + "0");
}

// SQLite's own snippet() and highlight() take time with the square of the matches in a file.
void excerpt(const Fts5ExtensionApi* api, Fts5Context* row, sqlite3_context* result, int /*count*/,
             sqlite3_value** /*none*/) {
  constexpr int body = 2;
  struct Search {
    int words_to_go = 0;
    int offset = 0;
  } search;
  int matches = 0;
  api->xInstCount(row, &matches);
  for (int match = 0, column = 0; match < matches && column != body; ++match) {
    int phrase = 0;
    api->xInst(row, match, &phrase, &column, &search.words_to_go);
    if (column != body) search.words_to_go = 0;
  }
  const char* text = nullptr;
  int size = 0;
  if (api->xColumnText(row, body, &text, &size) != SQLITE_OK || size == 0) return;
  api->xTokenize(row, text, size, &search,
                 [](void* state, int /*flags*/, const char* /*word*/, int /*size*/, int start, int /*end*/) {
                   Search& found = *static_cast<Search*>(state);
                   found.offset = start;
                   return found.words_to_go-- > 0 ? SQLITE_OK : SQLITE_DONE;
                 });
  const std::string line = snippet_of({text, static_cast<std::size_t>(size)}, static_cast<std::size_t>(search.offset));
  ::sqlite3_result_text64(result, line.data(), line.size(), SQLITE_TRANSIENT, SQLITE_UTF8);
}

}  // namespace

Index::Index(const std::string& file, std::int64_t room) : database_(file, schema), room_(room) {
  database_.add_search_function("excerpt", excerpt);
}

std::string Index::fact(const std::string& name) {
  std::string value;
  database_.run("SELECT value FROM facts WHERE name = ?", {name}, [&](const Row& row) { value = row.text(0); });
  return value;
}

void Index::set_fact(const std::string& name, const std::string& value) {
  database_.run("REPLACE INTO facts VALUES (?, ?)", {name, value});
}

std::optional<Entry> Index::find(const std::string& path) {
  std::optional<Entry> found = path.empty() ? std::optional(Entry{.folder = true}) : std::nullopt;
  database_.run("SELECT * FROM entries WHERE path = ?", {path}, [&](const Row& row) { found = entry_in(row); });
  return found;
}

std::int64_t Index::id_of(const std::string& path) {
  std::int64_t id = 0;
  database_.run("SELECT id FROM entries WHERE path = ?", {path}, [&](const Row& row) { id = row.number(0); });
  return id;
}

std::vector<Entry> Index::children(const std::string& folder, const std::string& after, std::int64_t limit) {
  std::vector<Entry> entries;
  database_.run("SELECT * FROM entries WHERE parent = ? AND path > ? ORDER BY path LIMIT ?", {folder, after, limit},
                [&](const Row& row) { entries.push_back(entry_in(row)); });
  return entries;
}

Totals Index::totals() {
  Totals all;
  database_.run("SELECT bytes, entries FROM totals", {}, [&](const Row& row) { all = {row.number(0), row.number(1)}; });
  return all;
}

std::int64_t Index::room_left() {
  std::int64_t used = 0;
  database_.run("SELECT text FROM totals", {}, [&](const Row& row) { used = row.number(0); });
  return room_ - used;
}

std::pair<std::size_t, std::size_t> Index::extent_of(const std::string& folder) {
  const auto [first, end] = span_of(folder);
  std::pair extent(folder.size(), ancestors_of(folder).size() + 1);
  database_.run("SELECT path FROM entries WHERE path >= ? AND path < ?", {first, end}, [&](const Row& row) {
    extent = {std::max(extent.first, row.text(0).size()),
              std::max(extent.second, ancestors_of(row.text(0)).size() + 1)};
  });
  return extent;
}

void Index::put(const Entry& entry, const std::string* start) {
  database_.run("DELETE FROM entries WHERE path = ?", {entry.path});
  std::string text = start != nullptr ? searchable(decoded(*start)) : "";
  const bool partial = start != nullptr && entry.size > 0 &&
                       (entry.size > std::ssize(*start) || text.empty() || text.find("\uFFFD") != std::string::npos);
  const bool fits = text.empty() || std::ssize(*start) <= room_left();
  if (!fits) text.clear();
  const std::int64_t size = entry.size == 0 || (start != nullptr && fits) ? std::ssize(text) : -1;
  const std::string parent = parent_of(entry.path);
  database_.run("INSERT INTO entries VALUES (?, ?, ?, ?, ?, NULL, ?, nullif(?, -1), ?)",
                {entry.path, std::int64_t{entry.folder}, entry.size, entry.modified, entry.version, parent, size,
                 std::int64_t{partial}});
  if (entry.folder) return;
  database_.run("INSERT INTO words (rowid, name, parent, body) VALUES (?, ?, ?, ?)",
                {id_of(entry.path), searchable(name_of(entry.path)), searchable(parent), text});
}

void Index::replace(const std::string& path, const std::function<void(const Storage::Visit&)>& scan) {
  std::unordered_set<std::int64_t> seen;
  const auto keep = [&](const Entry& entry) {
    std::int64_t id = 0;
    database_.run("SELECT id FROM entries WHERE path = ? AND folder = ? AND version = ?",
                  {entry.path, std::int64_t{entry.folder}, entry.version}, [&](const Row& row) { id = row.number(0); });
    if (id == 0) put(entry, nullptr);
    seen.insert(id != 0 ? id : id_of(entry.path));
  };
  std::string last_parent;
  scan([&](const Entry& entry) {
    if (entry.path.empty() || !fault_in(entry.path).empty()) return;
    if (const std::string parent = parent_of(entry.path); std::exchange(last_parent, parent) != parent) {
      for (const std::string& folder : ancestors_of(entry.path)) keep({folder, true, 0, entry.modified});
    }
    keep(entry);
  });
  const auto [first, end] = span_of(path);
  std::vector<std::int64_t> gone;
  database_.run("SELECT id FROM entries WHERE path = ? OR (path >= ? AND path < ?)", {path, first, end},
                [&](const Row& row) {
                  if (!seen.contains(row.number(0))) gone.push_back(row.number(0));
                });
  for (const std::int64_t id : gone) database_.run("DELETE FROM entries WHERE id = ?", {id});
}

std::vector<Entry> Index::unread(const std::string& folder, std::int64_t limit) {
  const auto [first, end] = span_of(folder);
  std::vector<Entry> files;
  database_.run(
      "SELECT * FROM entries INDEXED BY unread WHERE text IS NULL AND path >= ? AND path < ? AND min(size, ?) <= ? "
      "LIMIT ?",
      {first, end, static_cast<std::int64_t>(max_text), room_left(), limit},
      [&](const Row& row) { files.push_back(entry_in(row)); });
  return files;
}

Found Index::search(const std::string& expression, const std::string& folder, std::int64_t limit) {
  const auto [first, end] = span_of(folder);
  Found found;
  database_.run(
      "SELECT path FROM words CROSS JOIN entries ON id = words.rowid WHERE words MATCH ? AND path >= ? AND path < ? "
      "ORDER BY bm25(words, 10, 2, 1), path LIMIT ?",
      {expression, first, end, limit}, [&](const Row& row) { found.hits.push_back({{row.text(0)}}); });
  for (Hit& hit : found.hits) {
    hit.file = find(hit.file.path).value_or(hit.file);
    database_.run("SELECT excerpt(words) FROM words WHERE words MATCH ? AND rowid = ?",
                  {expression, id_of(hit.file.path)}, [&](const Row& row) { hit.snippet = row.text(0); });
  }
  database_.run(
      "SELECT 1 FROM entries INDEXED BY incomplete WHERE (text IS NULL OR partial) AND path >= ? AND path < ? LIMIT 1",
      {first, end}, [&](const Row& /*any*/) { found.complete = false; });
  return found;
}

}  // namespace sandmoat::drive
