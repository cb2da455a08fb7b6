#pragma once

#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <sandmoat/http.hpp>
#include <sandmoat/store.hpp>

namespace sandmoat {

/// Up to 500 events, in the order of their `seq`. Unless it has only one, their data is at most 512 KiB.
struct SinkBatch {
  std::span<const Event> events;
  std::span<const std::string> json;  ///< Each of them as the API shows it, on one line.
};

/// Receives every event, in order and at least once. Only one server on a store delivers at a time.
class EventSink : public Plugin {
 public:
  static constexpr const char* kind = "sink";

  /// Called once, first. Until then the plugin touches nothing, as it may only be there for `config check`. It must
  /// not fail because its receiver is down. `client` outlives it.
  virtual void start(HttpClient& client) = 0;
  /// Returns only once the events are safe, since they are not given again. If it throws, or the server dies, a later
  /// batch starts with the same events. The host makes one call at a time, on a thread that nothing else waits for.
  /// It gives up promptly when `stop` fires.
  virtual void deliver(const SinkBatch& batch, const std::stop_token& stop) = 0;
};

/// How far a sink has come.
struct SinkCursor {
  std::string host;      ///< The host that delivers to it.
  std::int64_t seq = 0;  ///< It has had every event up to this one.
};

/// What a store offers through `query` if it can keep the cursors of sinks. The rules in store.hpp hold here too.
///
/// `Store::prune` spares every event beyond a cursor, with its run, unless nobody has claimed or advanced that cursor
/// since `before`.
class CursorStore : public Interface {
 public:
  static constexpr const char* name = "cursor-store/1";

  /// Gives the sink's cursor to `host`, unless another host that is alive has it. A new cursor starts at 0. Returns
  /// the cursor as it then is. May be repeated.
  virtual SinkCursor claim(const std::string& sink, const std::string& host, Time now) = 0;
  /// False, with nothing written, unless `cursor.host` has the cursor. May be repeated.
  [[nodiscard]] virtual bool advance(const std::string& sink, const SinkCursor& cursor, Time now) = 0;
};

}  // namespace sandmoat
