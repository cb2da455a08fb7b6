#include "sql/store.hpp"

namespace sandmoat::sql {
namespace {

class SqlCursorStore : public CursorStore {
 public:
  explicit SqlCursorStore(Database& database) : database_(database) {}

  // Each replica asks several times a second, so usually this only reads.
  SinkCursor claim(const std::string& sink, const std::string& host, Time now) override {
    while (true) {
      const auto found = find(sink);
      if (!found) {
        write(sink,
              Query("INSERT INTO sink_cursors (sink, host, seq, seen_at) VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING",
                    {sink, host, stored(now)}));
        continue;
      }
      const std::string& holder = found->cursor.host;
      const bool stays = holder == host || database_.is_alive(holder);
      if (stays && now < found->seen_at + std::chrono::minutes(1)) return found->cursor;
      write(sink, Query("UPDATE sink_cursors SET host = ?, seen_at = ? WHERE sink = ? AND host = ?",
                        {stays ? holder : host, stored(now), sink, holder}));
    }
  }

  bool advance(const std::string& sink, const SinkCursor& cursor, Time now) override {
    return write(sink, Query("UPDATE sink_cursors SET seq = ?, seen_at = ? WHERE sink = ? AND host = ?",
                             {cursor.seq, stored(now), sink, cursor.host}));
  }

 private:
  struct Stored {
    SinkCursor cursor;
    Time seen_at;
  };

  std::optional<Stored> find(const std::string& sink) {
    return first(database_.select(Query("SELECT host, seq, seen_at FROM sink_cursors WHERE sink = ?", {sink}),
                                  [](const Row& row) { return Stored{{row.text(0), row.integer(1)}, row.time(2)}; }));
  }

  // A cursor that could not move on a full disk would keep the disk full, since its events are not pruned.
  bool write(const std::string& sink, const Query& query) {
    return database_.change(query, {.urgency = Urgency::cleanup, .locks = {"sink " + sink}}) == 1;
  }

  Database& database_;
};

}  // namespace

std::unique_ptr<CursorStore> make_cursor_store(Database& database) {
  return std::make_unique<SqlCursorStore>(database);
}

}  // namespace sandmoat::sql
