#include "guest/limits.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include <sandmoat/descriptors.hpp>

#include "guest/cgroup.hpp"

namespace sandmoat::guest {

Task<> LimitWatch::watch_disk() {
  constexpr std::uint64_t written_in_a_millisecond = 2 * MiB;
  constexpr std::chrono::milliseconds at_rest{1000};
  while (true) {
    look_at_disk();
    const std::chrono::milliseconds time_to_fill(
        std::clamp<std::uint64_t>(free_bytes_ / written_in_a_millisecond, 1, at_rest.count() / 4));
    const bool active = std::chrono::steady_clock::now() < last_activity_ + at_rest;
    co_await started_.wait(active ? time_to_fill : at_rest);
  }
}

void LimitWatch::command_started() {
  look_at_disk();
  last_activity_ = std::chrono::steady_clock::now();
  started_.notify();
}

void LimitWatch::look_at_disk() {
  struct statfs volume{};
  if (::fstatfs(volume_, &volume) < 0) return;
  const std::uint64_t free_bytes = volume.f_bavail * static_cast<std::uint64_t>(volume.f_frsize);
  // On a disk, the kernel takes room for up to 2 MiB of a write at once, and fails if less than that is left.
  const std::uint64_t least_usable = volume.f_type == TMPFS_MAGIC ? 1 : 2 * MiB;
  const bool full = free_bytes < least_usable || (volume.f_files > 0 && volume.f_ffree == 0);
  if (full && !full_) ++counts_.disk_fills;
  full_ = full;
  if (std::exchange(free_bytes_, free_bytes) != free_bytes) last_activity_ = std::chrono::steady_clock::now();
}

void LimitWatch::look_at_memory() { counts_.memory_kills = cgroup::memory_kills(); }

}  // namespace sandmoat::guest
