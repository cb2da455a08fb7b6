#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <string>
#include <string_view>

#include <sandmoat/types.hpp>

namespace sandmoat::guest {

/// One output stream of a process, kept by offset in bounded memory.
///
/// The process may run `window` bytes ahead of its slowest reader. A reader that has not moved for `reader_timeout`
/// stops counting, so it cannot hold up the others; when none counts, the furthest offset ever read does. Older bytes
/// stay until `kept` is reached, for readers that come late or come back.
class Output {
 public:
  using Instant = std::chrono::steady_clock::time_point;
  struct Cursor {
    std::uint64_t offset = 0;
    Instant moved;
    /// Its reader confirms what it has received by coming back for what follows, so sending alone does not count.
    bool confirms = false;
  };
  using Handle = std::list<Cursor>::iterator;

  static constexpr std::uint64_t window = 1 * MiB;
  static constexpr std::uint64_t kept = 3 * MiB;
  static constexpr std::chrono::seconds reader_timeout{2};

  Output() = default;
  /// Makes a stream that had `size` bytes, all of which have been freed.
  explicit Output(std::uint64_t size) : begin_(size), end_(size), furthest_(size), delivered_(size) {}

  void append(std::string_view bytes);
  /// Whether the process may write more without a reader losing anything.
  [[nodiscard]] bool has_room(Instant now, std::uint64_t extra = 0) const;
  /// Drops all that is kept. Nothing may be appended afterwards.
  void free();

  Handle attach(std::uint64_t offset, Instant now, bool confirms = false);
  void detach(Handle cursor) { cursors_.erase(cursor); }
  /// The next bytes for this reader, if any, valid until the next `append`. Throws if they were dropped.
  std::string_view take(Handle cursor, Instant now, std::uint64_t most = UINT64_MAX);

  /// A copy of the last `count` bytes, which must be held. It does not count as reading them.
  [[nodiscard]] std::string last(std::uint64_t count) const;

  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::uint64_t held() const { return end_ - begin_; }
  [[nodiscard]] bool read_to_end() const { return delivered_ == end_; }
  [[nodiscard]] Instant last_read() const { return last_read_; }

 private:
  static constexpr std::size_t block_size = 64 * KiB;
  void require_kept(std::uint64_t offset) const;

  std::deque<std::string> blocks_;  // All but the last are full.
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t furthest_ = 0;
  std::uint64_t delivered_ = 0;
  Instant last_read_;
  std::list<Cursor> cursors_;
};

}  // namespace sandmoat::guest
