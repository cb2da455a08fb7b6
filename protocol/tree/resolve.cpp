#include "protocol/tree/resolve.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <filesystem>

#include "protocol/tree/entry.hpp"

namespace sandmoat::tree {
namespace {

constexpr int max_links_followed = 40;  // As in Linux.

struct Step {
  std::string name;
  bool may_create = false;
};

// Puts the names of `path` on top of `steps`, so that its first name is taken next.
void push_steps(std::vector<Step>& steps, const std::string& path, bool may_create) {
  std::vector<Step> names;
  for (const auto& name : std::filesystem::path(path).relative_path()) {
    if (!name.empty() && name != ".") names.push_back({name, may_create});
  }
  steps.insert(steps.end(), names.rbegin(), names.rend());
}

// Only the top of /proc has `self`. Further down, the same number can name a descriptor or an interrupt.
bool is_own_process(int folder, const std::string& name) {
  struct stat status{};
  return std::strtol(name.c_str(), nullptr, 10) == ::getpid() && is_in_proc(folder) &&
         ::fstatat(folder, "self", &status, AT_SYMLINK_NOFOLLOW) == 0;
}

std::optional<std::string> link_target(int folder, const std::string& name) {
  std::array<char, max_path> target{};
  const ssize_t length = ::readlinkat(folder, name.c_str(), target.data(), target.size());
  if (length < 0) return std::nullopt;
  return std::string(target.data(), static_cast<std::size_t>(length));
}

Fd step_into(int folder, const Step& step, const std::string& path) {
  constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  if (Fd inner(::openat(folder, step.name.c_str(), flags)); inner) return inner;
  if (errno != ENOENT || !step.may_create) checked(-1, path);
  if (::mkdirat(folder, step.name.c_str(), 0755) < 0 && errno != EEXIST) checked(-1, path);
  return Fd(checked(::openat(folder, step.name.c_str(), flags), path));
}

}  // namespace

Place resolve(int start, const std::string& path, Lookup lookup) {
  std::vector<Step> steps;
  push_steps(steps, path, lookup.create);
  Fd folder = step_into(start, {path.starts_with('/') ? "/" : "."}, path);
  for (int links = 0; !steps.empty();) {
    const Step step = std::move(steps.back());
    steps.pop_back();
    if (is_own_process(folder.get(), step.name)) throw file_error(path, EACCES);
    const bool is_last = steps.empty() && step.name != "..";
    const auto target = is_last && !lookup.follow_last ? std::nullopt : link_target(folder.get(), step.name);
    if (target) {
      if (++links > max_links_followed) throw file_error(path, ELOOP);
      push_steps(steps, *target, false);
      if (target->starts_with('/')) folder = step_into(start, {"/"}, path);
    } else if (is_last) {
      return {.folder = std::move(folder), .name = step.name};
    } else {
      folder = step_into(folder.get(), step, path);
    }
  }
  return {.folder = std::move(folder), .name = "."};
}

Fd resolve_folder(int start, const std::string& path) {
  const Place place = resolve(start, path, {.follow_last = true, .create = true});
  return step_into(place.folder.get(), {place.name, true}, path);
}

bool is_in_proc(int fd) {
  struct statfs volume{};
  return ::fstatfs(fd, &volume) == 0 && volume.f_type == PROC_SUPER_MAGIC;
}

}  // namespace sandmoat::tree
