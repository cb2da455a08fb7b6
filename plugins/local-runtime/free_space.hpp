#pragma once

#include <sys/statvfs.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include <sandmoat/system_error.hpp>
#include <sandmoat/types.hpp>

namespace sandmoat::local {

/// What volumes may still take of a disk. Each is negative once the room that is kept for the store is in use.
struct FreeSpace {
  std::int64_t bytes = 0;
  std::int64_t files = 0;
};

inline FreeSpace free_space(const std::string& folder) {
  struct statvfs disk{};
  checked(::statvfs(folder.c_str(), &disk), folder);
  const auto kept_bytes = std::min<std::uint64_t>(1 * GiB, disk.f_blocks * disk.f_frsize / 4);
  const auto kept_files = std::min<std::uint64_t>(16'384, disk.f_files / 4);
  return {static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize - kept_bytes),
          static_cast<std::int64_t>(disk.f_favail - kept_files)};
}

}  // namespace sandmoat::local
