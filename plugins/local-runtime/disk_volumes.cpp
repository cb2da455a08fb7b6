#include "disk_volumes.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "ext4_volume.hpp"
#include "free_space.hpp"
#include "text.hpp"

namespace sandmoat::local {
namespace {

// Why no volume of that kind can lie in `folder`. Empty if one can.
std::optional<std::string> disk_obstacle(const std::string& folder, VolumeKind kind) {
  struct statfs disk{};
  checked(::statfs(folder.c_str(), &disk), folder);
  if (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC) return "the state folder is in memory too";
  if (kind == VolumeKind::folder && (disk.f_flags & ST_NOEXEC) != 0) return "the state folder is mounted noexec";
  return std::nullopt;
}

}  // namespace

Fd DiskVolumes::make(Plan& plan) const {
  plan.volume = ext4_obstacle(state_dir_) ? VolumeKind::folder : VolumeKind::ext4;
  if (const auto obstacle = disk_obstacle(state_dir_, plan.volume)) {
    throw Error(code::unsupported, "`disk` cannot exceed `memory` here, because " + *obstacle);
  }
  const std::string parent = folder_of("");
  if (::mkdir(parent.c_str(), 0700) < 0 && errno != EEXIST) checked(-1, parent);

  // Hosts take turns, so that two volumes are not set aside in the same free room.
  Fd turn = lock_folder(parent, LOCK_EX);
  const std::int64_t size = plan.volume == VolumeKind::ext4 ? ext4_file_size(plan.disk, plan.inodes) : plan.disk;
  if (const std::int64_t room = free_space(parent).bytes; size > room) {
    throw Error(code::unsupported, "a `disk` of " + in_mebibytes(plan.disk) +
                                       " does not fit: the state folder's disk has " +
                                       in_mebibytes(std::max<std::int64_t>(room - (size - plan.disk), 0)) +
                                       " free for it, beside the room that is kept for the store");
  }
  if (plan.volume == VolumeKind::ext4) {
    const Fd file = allocate_file(parent, size);
    turn.reset();
    return mount_as_ext4(file, plan.inodes);
  }
  // The holder writes here as another user. The folder above keeps everybody else out.
  plan.volume_folder = folder_of(plan.name);
  checked(::mkdir(plan.volume_folder.c_str(), 0700), plan.volume_folder);
  checked(::chmod(plan.volume_folder.c_str(), 0777), plan.volume_folder);
  return {};
}

bool DiskVolumes::has_room_for(std::int64_t size) const {
  // An eighth more leaves room for the inodes of an `ext4` one.
  return !disk_obstacle(state_dir_, VolumeKind::folder) && size + size / 8 <= free_space(state_dir_).bytes;
}

Finding DiskVolumes::diagnose() const {
  const auto no_ext4 = ext4_obstacle(state_dir_);
  std::string detail = "is a file system of its own, with a hard limit";
  if (no_ext4) detail = "is a folder that is measured. The limit is not hard, because " + *no_ext4;
  if (const auto obstacle = disk_obstacle(state_dir_, no_ext4 ? VolumeKind::folder : VolumeKind::ext4)) {
    detail = "is refused, because " + *obstacle;
  }
  return {"volumes", Finding::Verdict::ok, "a `disk` above `memory` " + detail};
}

}  // namespace sandmoat::local
