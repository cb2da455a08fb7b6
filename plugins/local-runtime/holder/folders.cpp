#include "folders.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <filesystem>
#include <set>

#include "../text.hpp"
#include "mounts.hpp"

namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_neighbours = 1000;  // Each is a mount.

Error cannot_mount(const std::string& folder, const std::string& cause) {
  return {code::invalid, "cannot mount " + folder + ": " + cause};
}

bool lies_within(const std::string& path, const std::string& folder) { return (path + "/").starts_with(folder + "/"); }

// The host has checked where this path leads. A link that has appeared since then could lead anywhere.
Fd open_without_links(const std::string& source) {
  open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  Fd folder(static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, source.c_str(), &how, sizeof how)));
  if (folder) return folder;
  throw cannot_mount(
      source, errno == ELOOP ? "its path has gained a link since the configuration was read" : errno_text(errno));
}

// The kernel's table of mounts writes a space, a tab, a line's end and a backslash as three octal digits.
std::string without_octal_escapes(std::string path) {
  for (std::size_t at = path.find('\\'); at != std::string::npos; at = path.find('\\', at + 1)) {
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  }
  return path;
}

// An overlay shows one file system, so what is mounted beneath its layer would be missing.
void refuse_mounts_beneath(const std::string& source, const Fd& folder) {
  struct statx status{};
  checked(::statx(folder.get(), "", AT_EMPTY_PATH, STATX_MNT_ID, &status), source);
  for (const std::string& line : fields(contents("/proc/self/mountinfo"), "\n")) {
    const std::vector<std::string> words = fields(line, " ");
    const std::string& parent_id = words.at(1);
    const std::string mount_point = without_octal_escapes(words.at(4));
    if (parent_id != std::to_string(status.stx_mnt_id) || !lies_within(mount_point, source)) continue;
    throw cannot_mount(source, mount_point + " is a mount of its own beneath it. Name folders that have none");
  }
}

// The host refuses /proc and /sys by their names, but a container often has the machine's somewhere else.
void refuse_kernel_files(const std::string& source, const Fd& folder) {
  constexpr std::array<decltype(statfs::f_type), 4> kinds{PROC_SUPER_MAGIC, SYSFS_MAGIC, CGROUP_SUPER_MAGIC,
                                                          CGROUP2_SUPER_MAGIC};
  struct statfs file_system{};
  checked(::fstatfs(folder.get(), &file_system), source);
  if (std::ranges::count(kinds, file_system.f_type) > 0) throw cannot_mount(source, "it shows /proc or /sys");
}

// The layers are stacked on the stage's mount point, which is still free, and are taken off again.
Fd overlay_folder(const std::string& source, const Fd& copy) {
  if (::faccessat(copy.get(), ".", R_OK | X_OK, 0) < 0) throw cannot_mount(source, errno_text(errno));
  attach(copy, stage_folder);
  // An overlay's root has the owner and the mode of its topmost layer, which is this empty one.
  const std::string agent = std::to_string(agent_uid);
  mount_new("tmpfs", stage_folder, MS_RDONLY, "mode=755,uid=" + agent + ",gid=" + agent);
  if (const int failure = mount_overlay(stage_folder, {open_path(stage_folder).get(), copy.get()}); failure != 0) {
    throw cannot_mount(source, "the kernel makes no overlay of its file system: " + errno_text(failure));
  }
  Fd overlay = copy_mounts(stage_folder);
  for (int stacked = 3; stacked > 0; --stacked) checked(::umount2(stage_folder, MNT_DETACH), stage_folder);
  return overlay;
}

// Makes the folders on the way to mount points. It follows no link, since here that would lead to the machine's files.
class MountPoints {
 public:
  explicit MountPoints(std::vector<std::string> open_parts) : agents_trees_(std::move(open_parts)) {
    for (const char* folder : writable_folders) agents_trees_.push_back(inside(folder));
  }

  void make(const std::string& destination) {
    std::string parent;
    for (const std::string& name : fields(destination, "/")) {
      const std::string path = parent + "/" + name;
      const fs::file_status status = fs::symlink_status(inside(path));
      if (!fs::exists(status)) {
        make_folder(parent, path);
      } else if (!fs::is_directory(status)) {
        throw cannot_mount("a folder at " + destination, "in the sandbox, " + path + " is a link or a file");
      }
      parent = path;
    }
  }

 private:
  void make_folder(const std::string& parent, const std::string& path) {
    const auto holds_it = [&](const std::string& tree) { return lies_within(inside(path), tree); };
    if (std::ranges::any_of(agents_trees_, holds_it)) return make_agents_folder(inside(path));
    if (holders_folders_.insert(parent).second) replace_with_own_folder(parent);
    fs::create_directory(inside(path));
    holders_folders_.insert(path);
  }

  // Nothing can be added to a folder of the image or the machine. So it is covered by one that shows the same entries.
  void replace_with_own_folder(const std::string& folder) {
    const std::string own = std::string(stage_folder) + "/parent-" + std::to_string(holders_folders_.size());
    fs::create_directory(own);
    std::size_t count = 0;
    for (const auto& entry : fs::directory_iterator(inside(folder))) {
      if (++count > max_neighbours) throw cannot_mount("a folder in " + folder, "that has over 1000 entries");
      const fs::path copy = own / entry.path().filename();
      const fs::file_status status = entry.symlink_status();
      if (fs::is_symlink(status)) fs::copy_symlink(entry, copy);
      if (!fs::is_directory(status) && !fs::is_regular_file(status)) continue;
      make_mount_point(copy, fs::is_directory(status));
      bind_mount(entry.path(), copy);
    }
    bind_mount(own, inside(folder));
  }

  std::vector<std::string> agents_trees_;
  std::set<std::string> holders_folders_{"", "/home", "/var"};
};

}  // namespace

void copy_folders(const Plan& plan, Folders& copies) {
  for (const auto& [destination, source] : plan.folders) {
    if (copies.contains(destination)) continue;
    const Fd folder = open_without_links(source);
    Fd copy(::open_tree(folder.get(), "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    if (!copy && errno == EPERM) return;
    if (!copy) throw cannot_mount(source, errno_text(errno));
    refuse_kernel_files(source, folder);
    refuse_mounts_beneath(source, folder);
    // Root's copy of a shared mount would pass on to the machine whatever is stacked on it.
    mount_attr change{.propagation = MS_PRIVATE};
    checked(::mount_setattr(copy.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change), source);
    copies[destination] = std::move(copy);
  }
}

Folders overlay_folders(const Plan& plan, Folders copies) {
  copy_folders(plan, copies);
  Folders overlays;
  for (const auto& [destination, source] : plan.folders) {
    if (!copies.contains(destination)) throw file_error("cannot mount " + source, EPERM);
    overlays[destination] = overlay_folder(source, copies.at(destination));
  }
  return overlays;
}

void add_folders(const Folders& overlays, const std::vector<std::string>& open_parts) {
  MountPoints mount_points(open_parts);
  for (const auto& [destination, overlay] : overlays) {
    try {
      mount_points.make(destination);
    } catch (const fs::filesystem_error& error) {
      throw cannot_mount("a folder at " + destination, error.code().message());
    }
  }
  for (const auto& [destination, overlay] : overlays) attach(overlay, inside(destination));
}

bool is_covered(const std::string& path, const Folders& overlays) {
  return std::ranges::any_of(overlays, [&](const auto& overlay) { return lies_within(path, inside(overlay.first)); });
}

}  // namespace sandmoat::local
