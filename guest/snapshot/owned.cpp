#include "guest/snapshot/owned.hpp"

namespace sandmoat::guest {

std::optional<struct statx> status_of(int folder, const std::string& name) {
  struct statx status{};
  if (::statx(folder, name.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &status) < 0) return std::nullopt;
  return status;
}

Fd open_own_file(int folder, const std::string& name, mode_t mode) {
  const bool closed = (mode & S_IRUSR) == 0;
  if (closed && ::fchmodat(folder, name.c_str(), (mode & 07777U) | S_IRUSR, 0) < 0) return {};
  Fd file(::openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (closed && file) ::fchmod(file.get(), mode & 07777U);
  return file;
}

Fd open_own_folder(int parent, const std::string& name, mode_t mode, mode_t needed) {
  // A folder that is not ours to change may be open to us all the same.
  const bool closed = (mode & needed) != needed;
  if (closed && ::fchmodat(parent, name.c_str(), (mode & 07777U) | needed, 0) < 0 && errno != EPERM) return {};
  return Fd(::openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

FolderNames::FolderNames(const Fd& folder, std::string path)
    : path_(std::move(path)), entries_(::fdopendir(::fcntl(folder.get(), F_DUPFD_CLOEXEC, 0)), ::closedir) {
  if (!entries_) checked(-1, path_);
}

std::optional<std::string> FolderNames::next() {
  errno = 0;
  while (const dirent* entry = ::readdir(entries_.get())) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..") return std::string(name);
  }
  if (errno != 0) checked(-1, path_);
  return std::nullopt;
}

}  // namespace sandmoat::guest
