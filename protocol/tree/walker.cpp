#include "protocol/tree/walker.hpp"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <algorithm>
#include <memory>

#include "protocol/tree/resolve.hpp"

namespace sandmoat::tree {
namespace {

constexpr std::size_t max_generated_mebibytes = 1;

Entry unusable(const std::string& path, std::string why) {
  return {.path = path, .kind = Kind::other, .target = std::move(why)};
}

// Whether the kernel makes up the file's contents on each read, so that its size says nothing.
bool is_generated(int file) {
  constexpr std::array<long, 4> kinds{PROC_SUPER_MAGIC, SYSFS_MAGIC, CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC};
  struct statfs volume{};
  return ::fstatfs(file, &volume) == 0 && std::ranges::count(kinds, volume.f_type) > 0;
}

bool is_read_only(int file) {
  struct statvfs mount{};
  return ::fstatvfs(file, &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0;
}

}  // namespace

Walker::Walker(Place start, std::string prefix, bool listing)
    : start_(std::move(start)), prefix_(std::move(prefix)), listing_(listing) {}

std::optional<Entry> Walker::next() {
  file_.reset();
  generated_.reset();
  left_ = 0;
  if (start_) {
    const Place start = std::move(*start_);
    start_.reset();
    if (auto entry = visit(start.folder.get(), start.name, prefix_)) return entry;
    throw file_error(start.name, ENOENT);
  }
  while (!levels_.empty()) {
    Level& level = levels_.back();
    if (level.names.empty()) {
      levels_.pop_back();
      continue;
    }
    const std::string name = std::move(level.names.back());
    level.names.pop_back();
    if (auto entry = visit(level.folder.get(), name, join(level.path, name))) return entry;
  }
  return std::nullopt;
}

std::optional<Entry> Walker::visit(int folder, const std::string& name, const std::string& path) {
  struct stat status{};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
    if (errno == ENOENT) return std::nullopt;
    return unusable(path, errno_text(errno));
  }
  Entry entry{.path = path,
              .mode = static_cast<std::uint16_t>(status.st_mode & 0777U),
              .modified = static_cast<std::uint64_t>(std::max<time_t>(status.st_mtime, 1))};
  if (S_ISDIR(status.st_mode)) {
    entry.kind = Kind::folder;
    if (listing_ && !levels_.empty()) return entry;
    if (!may_descend(path)) return unusable(path, "a folder that lies too deep");
    return visit_folder(folder, name, std::move(entry));
  }
  if (S_ISLNK(status.st_mode)) {
    entry.kind = Kind::link;
    entry.target.resize(max_path);
    const ssize_t length = ::readlinkat(folder, name.c_str(), entry.target.data(), entry.target.size());
    if (length < 0) return unusable(path, errno_text(errno));
    entry.target.resize(static_cast<std::size_t>(length));
    return entry;
  }
  if (S_ISREG(status.st_mode) && !listing_) {
    // The name may have become a pipe since, so the open must not block and the type is read again.
    file_.reset(::openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!file_ || ::fstat(file_.get(), &status) < 0) return unusable(path, errno_text(errno));
  }
  if (!S_ISREG(status.st_mode)) return unusable(path, special_file);
  entry.size = static_cast<std::uint64_t>(status.st_size);
  file_path_ = path.empty() ? name : path;
  if (!listing_ && status.st_blocks == 0 && is_generated(file_.get())) return read_generated(std::move(entry));
  left_ = listing_ ? 0 : entry.size;
  return entry;
}

Entry Walker::read_generated(Entry entry) {
  std::string contents;
  std::string piece(64 * KiB, '\0');
  while (const ssize_t count = ::read(file_.get(), piece.data(), piece.size())) {
    if (count < 0) return unusable(entry.path, errno_text(errno));
    if (contents.append(piece, 0, static_cast<std::size_t>(count)).size() > max_generated_mebibytes * MiB) {
      return unusable(entry.path, "a file of the kernel's that is larger than 1MiB");
    }
  }
  left_ = entry.size = contents.size();
  generated_ = std::move(contents);
  return entry;
}

Entry Walker::visit_folder(int parent, const std::string& name, Entry entry) {
  Level level{.folder = Fd(::openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)),
              .path = entry.path};
  if (!level.folder) return unusable(entry.path, errno_text(errno));
  // A walk through /proc would come to this process's own memory and environment.
  if (!listing_ && is_in_proc(level.folder.get())) return unusable(entry.path, "a folder in /proc");
  if (stops_at_mounts_ && is_read_only(level.folder.get())) {
    if (!levels_.empty()) return unusable(entry.path, mounted_folder);
    stops_at_mounts_ = false;
  }
  const std::unique_ptr<DIR, int (*)(DIR*)> items(::fdopendir(::fcntl(level.folder.get(), F_DUPFD_CLOEXEC, 0)),
                                                  ::closedir);
  if (!items) return unusable(entry.path, errno_text(errno));
  while (const dirent* item = ::readdir(items.get())) {
    const std::string_view found = item->d_name;
    if (found != "." && found != "..") level.names.emplace_back(found);
  }
  std::ranges::sort(level.names, std::greater<>());
  levels_.push_back(std::move(level));
  return entry;
}

std::size_t Walker::read(std::span<char> buffer) {
  if (left_ == 0) return 0;
  if (generated_) {
    const std::size_t copied = generated_->copy(buffer.data(), buffer.size(), generated_->size() - left_);
    left_ -= copied;
    return copied;
  }
  const auto count = static_cast<std::size_t>(
      checked(::read(file_.get(), buffer.data(), std::min<std::uint64_t>(buffer.size(), left_)), file_path_));
  if (count == 0) throw Error(code::conflict, "'" + file_path_ + "' shrank while it was read");
  left_ -= count;
  return count;
}

void Walker::rewind() {
  if (generated_) left_ = generated_->size();
  if (generated_ || !file_) return;
  left_ += static_cast<std::uint64_t>(checked(::lseek(file_.get(), 0, SEEK_CUR), file_path_));
  checked(::lseek(file_.get(), 0, SEEK_SET), file_path_);
}

}  // namespace sandmoat::tree
