#pragma once

#include <sys/statvfs.h>

#include "file_reader.hpp"

/// A storage usually shares a disk with the store, so it leaves a reserve of that disk free.
namespace sandmoat::storage {

/// Whether the disk that holds `file` has `percent` of the reserve free, in bytes and in files.
inline bool has_reserve(const Fd& file, std::uint64_t percent = 100) {
  struct statvfs disk{};
  stored(::fstatvfs(file.get(), &disk), "cannot measure the server's disk");
  const std::uint64_t bytes = std::min<std::uint64_t>(256 * MiB, disk.f_blocks * disk.f_frsize / 4);
  const std::uint64_t files = std::min<std::uint64_t>(4096, disk.f_files / 4);
  return disk.f_bavail * disk.f_frsize >= bytes * percent / 100 && disk.f_favail >= files * percent / 100;
}

inline void require_reserve(const Fd& file) {
  if (has_reserve(file)) return;
  throw Error(code::no_space, "the server's disk is full, apart from the room that is kept for the store");
}

}  // namespace sandmoat::storage
