#include "ext4_volume.hpp"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#undef BLOCK_SIZE  // From <sys/mount.h>. Poco, which is compiled in the same batch, uses that name.

#include <sandmoat/spawn.hpp>

#include "text.hpp"

namespace sandmoat::local {
namespace {

constexpr const char* loop_control = "/dev/loop-control";
constexpr std::int64_t ext4_block_size = 4096;
constexpr std::int64_t ext4_inode_size = 256;

struct LoopDevice {
  std::string path;
  Fd fd;
};

Fd unnamed_file(const std::string& folder) { return Fd(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)); }

LoopDevice free_loop_device() {
  const Fd control(checked(::open(loop_control, O_RDWR | O_CLOEXEC), loop_control));
  const std::string path =
      "/dev/loop" + std::to_string(checked(::ioctl(control.get(), LOOP_CTL_GET_FREE), loop_control));
  return {path, Fd(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), path))};
}

LoopDevice attach_loop_device(const Fd& file) {
  loop_config settings{.fd = static_cast<std::uint32_t>(file.get()), .block_size = ext4_block_size};
  // Without direct I/O, each page that the sandbox writes would be cached twice.
  settings.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
  for (int tries = 0;; ++tries) {
    LoopDevice device = free_loop_device();
    if (::ioctl(device.fd.get(), LOOP_CONFIGURE, &settings) == 0) return device;
    // Another process may have taken the device first.
    if (errno != EBUSY || tries == 1000) checked(-1, device.path);
  }
}

Fd open_ext4() { return Fd(checked(::fsopen("ext4", FSOPEN_CLOEXEC), "cannot mount ext4")); }

}  // namespace

std::optional<std::string> ext4_obstacle(const std::string& folder) {
  const std::vector<std::string> all_ids{"0", "0", "4294967295"};
  if (::geteuid() != 0 || fields(contents("/proc/self/uid_map"), " \n") != all_ids) {
    return "sandmoat is not the machine's root";
  }
  if (system_program("mke2fs").empty()) return "the package e2fsprogs is not installed";
  try {
    open_ext4();
    free_loop_device();
  } catch (const Error& error) {
    return error.what();
  }
  const Fd file = unnamed_file(folder);
  if ((!file || ::fallocate(file.get(), 0, 0, 1) < 0) && errno == EOPNOTSUPP) {
    return "the state folder's file system cannot set room aside for a file";
  }
  return std::nullopt;
}

std::int64_t ext4_file_size(std::int64_t disk, std::int64_t inodes) { return disk + inodes * ext4_inode_size; }

Fd allocate_file(const std::string& folder, std::int64_t size) {
  Fd file = unnamed_file(folder);
  checked(file ? ::fallocate(file.get(), 0, 0, size) : -1, "cannot set room aside for `disk`");
  return file;
}

Fd mount_as_ext4(const Fd& file, std::int64_t inodes) {
  const LoopDevice device = attach_loop_device(file);
  // The volume does not outlive a crash, so it needs no journal, spare superblocks or flushes. To discard its blocks
  // would give the file's room back.
  const Finished formatted = run_to_end({system_program("mke2fs"), "-q", "-t", "ext4", "-m", "0", "-b",
                                         std::to_string(ext4_block_size), "-I", std::to_string(ext4_inode_size), "-N",
                                         std::to_string(inodes), "-O", "^has_journal,^resize_inode,sparse_super2", "-E",
                                         "nodiscard,lazy_itable_init=1,num_backup_sb=0", device.path});
  if (formatted.status != 0) throw Error(code::sandbox_failed, "cannot format the run's disk: " + formatted.output);

  constexpr std::string_view what = "cannot mount the run's disk";
  const Fd context = open_ext4();
  checked(::fsconfig(context.get(), FSCONFIG_SET_STRING, "source", device.path.c_str(), 0), what);
  for (const char* option : {"nobarrier", "noinit_itable"}) {
    checked(::fsconfig(context.get(), FSCONFIG_SET_FLAG, option, nullptr, 0), what);
  }
  checked(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), what);
  Fd mount(checked(::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV), what));
  checked(::fchmodat(mount.get(), ".", 0777, 0), what);
  return mount;
}

}  // namespace sandmoat::local
