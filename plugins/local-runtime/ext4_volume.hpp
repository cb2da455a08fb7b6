#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <sandmoat/fd.hpp>

/// A volume that is a file system of its own, in a file with no name. Its size is a hard limit, and the kernel frees
/// the file, and the loop device that shows it, once nothing has the volume mounted.
namespace sandmoat::local {

/// Why this process cannot make such volumes in `folder`. Empty if it can.
std::optional<std::string> ext4_obstacle(const std::string& folder);

/// The size of the file for a volume with these limits.
std::int64_t ext4_file_size(std::int64_t disk, std::int64_t inodes);

/// A file in `folder` that has all of its room on the disk already.
Fd allocate_file(const std::string& folder, std::int64_t size);

/// Formats `file`, and returns it as a detached mount whose top folder all may write.
Fd mount_as_ext4(const Fd& file, std::int64_t inodes);

}  // namespace sandmoat::local
