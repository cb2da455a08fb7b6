#pragma once

#include <chrono>
#include <cstdint>

#include "guest/async.hpp"

namespace sandmoat::guest {

/// Notices when the sandbox's disk is full and when the kernel kills for memory, so that a command which goes on and
/// exits with 0 does not hide that.
class LimitWatch {
 public:
  /// How often each has happened so far. A command compares those at its start and at its end.
  struct Counts {
    std::uint64_t disk_fills = 0;
    std::uint64_t memory_kills = 0;
  };

  explicit LimitWatch(int volume) : volume_(volume) {}

  /// The kernel keeps no count of the writes that found a disk full. So this looks at the disk, about as often as a
  /// fast writer could fill it, and seldom while nothing changes. It never returns.
  Task<> watch_disk();
  void command_started();
  void look_at_disk();
  void look_at_memory();

  [[nodiscard]] const Counts& counts() const { return counts_; }
  [[nodiscard]] bool disk_is_full() const { return full_; }

 private:
  int volume_;
  Counts counts_;
  bool full_ = false;
  std::uint64_t free_bytes_ = 0;
  std::chrono::steady_clock::time_point last_activity_;
  Condition started_;
};

}  // namespace sandmoat::guest
