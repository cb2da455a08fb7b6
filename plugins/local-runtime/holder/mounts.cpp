#include "mounts.hpp"

#include <sys/mount.h>
#include <sys/stat.h>

#include <filesystem>

#include "../text.hpp"
#include "plan.hpp"

namespace sandmoat::local {

void mount_new(const char* type, const std::string& path, unsigned long flags, const std::string& options) {
  const std::string what = std::string("cannot mount ") + type + " on " + path;
  checked(::mount(type, path.c_str(), type, MS_NOSUID | flags, options.c_str()), what);
}

void make_mount_point(const std::string& path, bool is_folder) {
  if (is_folder) {
    std::filesystem::create_directory(path);
  } else {
    make_file(path);
  }
}

void bind_mount(const std::string& source, const std::string& target) {
  checked(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), source);
}

Fd copy_mounts(const std::string& path) {
  return Fd(checked(::open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE), path));
}

void attach(const Fd& mounts, const std::string& target) {
  checked(::move_mount(mounts.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "cannot mount " + target);
}

Fd open_path(const std::string& path) { return Fd(checked(::open(path.c_str(), O_PATH | O_CLOEXEC), path)); }

int mount_overlay(const std::string& target, const std::vector<int>& lower, const std::string& upper) {
  // The lower layers are named by descriptor, because the options have no way to quote every character of a path.
  std::string options = "userxattr,lowerdir=";
  for (const int layer : lower) options += "/proc/self/fd/" + std::to_string(layer) + ":";
  options.pop_back();
  if (!upper.empty()) {
    std::filesystem::create_directory(upper + ".work");
    options += ",upperdir=" + upper + ",workdir=" + upper + ".work";
  }
  return ::mount("overlay", target.c_str(), "overlay", MS_NOSUID | MS_NODEV, options.c_str()) == 0 ? 0 : errno;
}

void restrict_mounts(const std::string& path) {
  // The mount is private. Otherwise what the machine later mounts beneath this folder would appear here, writable.
  mount_attr change{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, .propagation = MS_PRIVATE};
  checked(::mount_setattr(AT_FDCWD, path.c_str(), AT_RECURSIVE, &change, sizeof change), "cannot restrict the mounts");
}

void allow_writes(const std::string& path) {
  mount_attr change{.attr_clr = MOUNT_ATTR_RDONLY};
  checked(::mount_setattr(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, &change, sizeof change), path);
}

void give_to_agent(const std::string& path) { checked(::lchown(path.c_str(), agent_uid, agent_uid), path); }

void make_agents_folder(const std::string& path) {
  checked(::mkdir(path.c_str(), 0700), path);
  give_to_agent(path);
}

bool has_no_link(const std::string& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing) == path;
}

}  // namespace sandmoat::local
