#include "files.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include <sandmoat/descriptors.hpp>

namespace sandmoat::sqlite {
namespace {

// The reserve is this size, or an eighth of a smaller disk. Ending a run takes about 100 KiB of it.
constexpr std::int64_t largest_reserve = 16 * MiB;

std::int64_t free_bytes(const struct statvfs& volume) {
  return static_cast<std::int64_t>((::geteuid() == 0 ? volume.f_bfree : volume.f_bavail) * volume.f_frsize);
}

bool has_no_blocks(const struct statvfs& volume) {
  return volume.f_blocks > 0 && free_bytes(volume) < std::int64_t{64} * 1024;
}

// What is allocated to a file beyond its end.
std::int64_t spare_bytes(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? (status.st_blocks * S_BLKSIZE) - status.st_size : 0;
}

bool is_lost(const std::string& path, std::pair<dev_t, ino_t> inode) {
  struct stat status{};
  if (::stat(path.c_str(), &status) < 0) return errno == ENOENT || errno == ENOTDIR;
  return inode != std::pair(status.st_dev, status.st_ino);
}

}  // namespace

bool OpenFiles::remember(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (inodes_.contains(path)) return true;
  struct stat status{};
  if (::stat(path.c_str(), &status) < 0) return false;
  inodes_[path] = {status.st_dev, status.st_ino};
  return true;
}

std::vector<std::string> OpenFiles::lost() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> paths;
  for (const auto& [path, inode] : inodes_) {
    if (is_lost(path, inode)) paths.push_back(path);
  }
  return paths;
}

off_t size_of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

bool is_full(const std::string& path) {
  struct statvfs volume{};
  return ::statvfs(path.c_str(), &volume) == 0 &&
         (has_no_blocks(volume) || (volume.f_files > 0 && volume.f_favail == 0));
}

void require_room(const std::string& log, sql::Urgency urgency) {
  struct statvfs volume{};
  if (urgency == sql::Urgency::revocation || ::statvfs(log.c_str(), &volume) < 0) return;
  const auto full = [] { return Error(code::no_space, "the disk is full"); };
  const bool ordinary = urgency == sql::Urgency::ordinary;
  if (ordinary && has_no_blocks(volume)) throw full();

  const std::int64_t reserve =
      std::min(largest_reserve, static_cast<std::int64_t>(volume.f_blocks / 8 * volume.f_frsize));
  if (reserve == 0 || spare_bytes(log) >= reserve) return;
  // A little more is allocated than is needed, so that the next writes need not do it again. If that cannot succeed
  // it is not tried, since a failed try would keep all that it got.
  const std::int64_t wanted = reserve + (reserve / 16);
  if (spare_bytes(log) + free_bytes(volume) >= wanted) {
    // SQLite holds no lock on the log, so closing this descriptor drops none.
    const Fd file(::open(log.c_str(), O_WRONLY | O_CLOEXEC));
    if (::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size_of(log) + wanted) == 0) return;
    if (errno != ENOSPC && errno != EDQUOT) return;  // This file system cannot reserve room.
    if (spare_bytes(log) >= reserve) return;
  }
  // Cleaning up may use the reserve, except for the last quarter, which is for revocations.
  if (ordinary || spare_bytes(log) + free_bytes(volume) < reserve / 4) throw full();
}

}  // namespace sandmoat::sqlite
