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
    const bool is_due = may_be_over ? rested >= rest_while_growing * took_
                                    : rested >= resting_interval && rested >= rest_while_quiet * took_;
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
    left_ = {plan_.disk, plan_.inodes};
    used_ = measure_tree(plan_.volume_folder, {plan_.disk, plan_.inodes}, [this] { look_at_free_space(); });
    left_.bytes -= used_.bytes;
    left_.files -= used_.files;
    measured_at_ = steady_clock::now();
    took_ = measured_at_ - start;
    return used_.bytes > plan_.disk || used_.files > plan_.inodes;
  }

  const Plan& plan_;
  FreeSpace free_;
  TreeSize used_;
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
