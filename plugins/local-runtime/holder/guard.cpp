#include "guard.hpp"

#include <sys/syscall.h>

#include <chrono>
#include <csignal>

#include "../free_space.hpp"
#include "../text.hpp"
#include "untrusted_tree.hpp"

namespace sandmoat::local {
namespace {

using std::chrono::steady_clock;

constexpr int free_space_interval_ms = 50;
constexpr std::chrono::seconds resting_interval{10};
constexpr std::chrono::seconds interval_after_a_miss{1};
// The guard rests at least this many times as long as its last measurement took, since no run pays for that time.
constexpr int rest_while_growing = 4;
constexpr int rest_while_quiet = 100;

// Measuring a folder is slow, and asking for the disk's free space is not. So the folder is measured when the disk has
// lost enough room that the volume could have passed its limits, and otherwise seldom.
class VolumeMeter {
 public:
  explicit VolumeMeter(const Plan& plan)
      : plan_(plan), free_(free_space(plan.volume_folder)), left_{plan.disk, plan.inodes} {}

  /// Throws with the cause if the run must end.
  void check() {
    look_at_free_space();
    const auto rested = steady_clock::now() - measured_at_;
    const bool may_be_over = left_.bytes < 0 || left_.files < 0;
    const auto interval = missed_something_ ? interval_after_a_miss : resting_interval;
    const bool is_due =
        may_be_over ? rested >= rest_while_growing * took_ : rested >= interval && rested >= rest_while_quiet * took_;
    // A file that moves during a measurement can be counted twice, so a second one has to agree.
    if (!is_due || !measure() || !measure()) return;
    const std::string limit =
        used_.bytes > plan_.disk ? in_mebibytes(plan_.disk) : std::to_string(plan_.inodes) + " files";
    throw Error(code::no_space, "its files passed its `disk` limit of " + limit + "; raise it with --disk");
  }

 private:
  void look_at_free_space() {
    const FreeSpace before = std::exchange(free_, free_space(plan_.volume_folder));
    if (free_.bytes < 0 || free_.files < 0) {
      throw Error(code::no_space, "the machine's disk is full, apart from the room that is kept for the store");
    }
    left_.bytes -= std::max<std::int64_t>(before.bytes - free_.bytes, 0);
    left_.files -= std::max<std::int64_t>(before.files - free_.files, 0);
  }

  // Returns whether the volume is over its limits.
  bool measure() {
    const auto start = steady_clock::now();
    const TreeSize limits{plan_.disk, plan_.inodes};
    const TreeSize left_before = std::exchange(left_, limits);
    const Measurement found = measure_tree(plan_.volume_folder, limits, [this] { look_at_free_space(); });
    used_ = found.size;
    missed_something_ = found.missed_something;
    // What was missed may be of any size, so such a walk gives no room back. If the run could be over its limits
    // before, it still can, and the next walk comes soon. A run that only deletes takes no room, and causes no hurry.
    const TreeSize at_least =
        missed_something_ ? TreeSize{limits.bytes - left_before.bytes, limits.files - left_before.files} : TreeSize{};
    left_.bytes -= std::max(used_.bytes, at_least.bytes);
    left_.files -= std::max(used_.files, at_least.files);
    measured_at_ = steady_clock::now();
    took_ = measured_at_ - start;
    return used_.bytes > plan_.disk || used_.files > plan_.inodes;
  }

  const Plan& plan_;
  FreeSpace free_;
  TreeSize used_;
  bool missed_something_ = false;
  TreeSize left_;  ///< The least that the run can have left, if all that the disk has lost went to it.
  steady_clock::time_point measured_at_ = steady_clock::now();
  steady_clock::duration took_{};
};

void watch_volume(const Plan& plan, const Fd& holder) {
  try {
    VolumeMeter meter(plan);
    while (!wait_for(control_fd, POLLIN, free_space_interval_ms)) meter.check();
  } catch (const std::exception& error) {
    send_with_fd(control_fd, error.what(), -1);
  }
  ::syscall(SYS_pidfd_send_signal, holder.get(), SIGKILL, nullptr, 0);
  wait_for(holder.get(), POLLIN, -1);
}

}  // namespace

void guard_volume(const Plan& plan) {
  // With the holder's uid as its real one, the guard may kill the holder. For files it is still the host's user.
  constexpr auto unchanged = static_cast<uid_t>(-1);
  if (plan.own_ids) checked(::setresuid(holder_uid, unchanged, unchanged), "cannot change the guard's user");
  // The guard of a host that has died may still be removing the folder.
  const Fd lock = lock_folder(plan.volume_folder, LOCK_EX);
  if (const Fd holder = receive_with_fd(control_fd).fd) watch_volume(plan, holder);
  remove_tree(plan.volume_folder);
}

}  // namespace sandmoat::local
