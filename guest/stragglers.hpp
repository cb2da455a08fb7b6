#pragma once

#include <chrono>
#include <set>

#include "guest/offspring.hpp"

namespace sandmoat::guest {

/// Decides how long a command that has exited by itself waits for the processes that it has left behind.
///
/// A background job gets a moment, in which what it writes still counts as the command's output. A filter, such as the
/// `sort` in `seq 9 > >(sort -r)`, is finishing the command's own work and will exit, so it gets much longer.
class Stragglers {
 public:
  using Instant = std::chrono::steady_clock::time_point;

  static constexpr std::chrono::milliseconds job_grace{400};
  static constexpr std::chrono::seconds idle_filter_grace{2};
  static constexpr std::chrono::seconds busy_filter_grace{10};

  /// What the command's output is doing now.
  struct Flow {
    bool open = false;       ///< A process can still write to it.
    bool held_back = false;  ///< Its readers are behind, which is no fault of the writer's.
    std::uint64_t bytes = 0;
  };

  Stragglers(pid_t leader, ino_t own_input, bool terminal, Instant exit)
      : leader_(leader),
        own_input_(own_input),
        terminal_(terminal),
        exit_(exit),
        last_look_(exit),
        last_progress_(exit) {}

  bool worth_waiting_for(const std::vector<Descendant>& left, const Flow& flow, Instant now);
  /// Whether a filter still had work to do at the last look.
  [[nodiscard]] bool filter_has_work() const { return filter_has_work_; }
  /// Whether a filter may still hold output that it will not write while a job keeps its input open, as the `sort` does
  /// in `exec > >(sort); server & seq 9`. Waiting for it would not help.
  [[nodiscard]] bool has_stuck_filter(const std::vector<Descendant>& left) const;

 private:
  [[nodiscard]] bool is_job(const Descendant& process, const std::vector<Descendant>& left) const;

  pid_t leader_;
  ino_t own_input_;
  bool terminal_;
  Instant exit_;
  Instant last_look_;
  Instant last_progress_;
  Instant::duration worked_{};  // The time since the exit, less that in which the output was held back.
  std::uint64_t bytes_ = 0;
  std::set<pid_t> filters_;  // A filter may close its stdin before it has finished.
  bool filter_has_work_ = false;
};

}  // namespace sandmoat::guest
