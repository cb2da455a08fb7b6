#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>

#include <sandmoat/descriptors.hpp>

/// Files that are the sandbox's own. The guest has their owner's uid, so a mode need not keep it out.
namespace sandmoat::guest {

/// It does not follow a link. Empty, with the cause in `errno`, if that fails.
std::optional<struct statx> status_of(int folder, const std::string& name);

/// A mount, such as a folder of the machine, is no part of a snapshot, and a restore leaves it alone.
inline bool is_mount(const struct statx& status) { return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0; }

/// Opens a file for reading, whatever its mode, which stays as it is. Empty, with the cause in `errno`, if that fails.
Fd open_own_file(int folder, const std::string& name, mode_t mode);

/// Opens a folder. Its mode first gets the owner's permissions `needed`, unless it has them.
Fd open_own_folder(int parent, const std::string& name, mode_t mode, mode_t needed);

/// The names in a folder, one at a time and in no order.
class FolderNames {
 public:
  FolderNames(const Fd& folder, std::string path);
  std::optional<std::string> next();

 private:
  std::string path_;
  std::unique_ptr<DIR, int (*)(DIR*)> entries_;
};

}  // namespace sandmoat::guest
