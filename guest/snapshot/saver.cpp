#include "guest/snapshot/saver.hpp"

namespace sandmoat::guest {
namespace {

void skip(snapshot::Item& item, std::string why) {
  item = {.path = item.path, .kind = snapshot::Kind::skipped, .target = std::move(why)};
}

// Empty if the file has more stretches of data than an item can list.
std::vector<std::uint64_t> extents_of(const Fd& file, const snapshot::Item& item) {
  std::vector<std::uint64_t> extents;
  for (off_t start = 0, end = 0; (start = ::lseek(file.get(), end, SEEK_DATA)) >= 0;) {
    if (extents.size() == 2 * (snapshot::max_extents - 1)) return {};
    end = checked(::lseek(file.get(), start, SEEK_HOLE), item.path);
    extents.insert(extents.end(), {static_cast<std::uint64_t>(start), static_cast<std::uint64_t>(end - start)});
  }
  if (errno != ENXIO) checked(-1, item.path);
  if (extents.empty()) return {item.size, 0};
  return extents;
}

}  // namespace

std::optional<snapshot::Item> SnapshotSaver::next() {
  file_.reset();
  cursor_ = {};
  while (!levels_.empty()) {
    Level& level = levels_.back();
    const auto name = level.names.next();
    if (!name) {
      levels_.pop_back();
    } else if (auto item = visit(level.folder.get(), *name, tree::join(level.path, *name))) {
      return item;
    }
  }
  if (next_root_ == snapshot::roots.size()) return std::nullopt;
  const snapshot::Root& root = snapshot::roots.at(next_root_++);
  auto item = visit(AT_FDCWD, root.path, root.name);
  if (item && item->kind == snapshot::Kind::folder) return item;
  throw Error(code::conflict, std::string(root.path) + " is no folder that can be read");
}

std::optional<snapshot::Item> SnapshotSaver::visit(int folder, const std::string& name, const std::string& path) {
  snapshot::Item item{.path = path};
  const auto status = status_of(folder, name);
  if (!status && errno == ENOENT) return std::nullopt;
  if (!status) {
    skip(item, errno_text(errno));
    return item;
  }
  if (folder != AT_FDCWD && is_mount(*status)) return std::nullopt;
  item.mode = status->stx_mode & 07777U;
  item.modified = static_cast<std::uint64_t>(status->stx_mtime.tv_sec);
  item.nanoseconds = status->stx_mtime.tv_nsec;
  if (S_ISDIR(status->stx_mode)) {
    enter(folder, name, item);
  } else if (S_ISREG(status->stx_mode)) {
    open_file(folder, name, *status, item);
  } else if (S_ISLNK(status->stx_mode)) {
    item.kind = snapshot::Kind::link;
    item.target.resize(tree::max_path);
    const ssize_t length = checked(::readlinkat(folder, name.c_str(), item.target.data(), item.target.size()), path);
    item.target.resize(static_cast<std::size_t>(length));
  } else if (S_ISFIFO(status->stx_mode)) {
    item.kind = snapshot::Kind::pipe;
  } else {
    return std::nullopt;
  }
  return item;
}

void SnapshotSaver::enter(int parent, const std::string& name, snapshot::Item& item) {
  constexpr mode_t needed = S_IRUSR | S_IXUSR;
  if (!tree::may_descend(item.path)) return skip(item, "a folder that lies too deep");
  Fd folder = open_own_folder(parent, name, item.mode, needed);
  if (!folder) return skip(item, errno_text(errno));
  item.kind = snapshot::Kind::folder;
  FolderNames names(folder, item.path);
  ScopeGuard give_mode_back;
  if ((item.mode & needed) != needed) {
    give_mode_back = ScopeGuard([fd = folder.get(), mode = item.mode] { ::fchmod(fd, mode); });
  }
  levels_.push_back({std::move(folder), item.path, std::move(names), std::move(give_mode_back)});
}

void SnapshotSaver::open_file(int folder, const std::string& name, const struct statx& status, snapshot::Item& item) {
  const std::tuple inode(status.stx_dev_major, status.stx_dev_minor, std::uint64_t{status.stx_ino});
  if (const auto first = first_names_.find(inode); first != first_names_.end()) {
    item.kind = snapshot::Kind::hard_link;
    item.target = first->second;
    return;
  }
  if (status.stx_size > snapshot::max_apparent_size - apparent_size_) {
    return skip(item, "with it, the sizes of the files would add up to more than 256TiB");
  }
  file_ = open_own_file(folder, name, item.mode);
  if (!file_) return skip(item, errno_text(errno));
  item.size = status.stx_size;
  if (const std::uint64_t allocated = status.stx_blocks * S_BLKSIZE; allocated < item.size) {
    item.extents = extents_of(file_, item);
    if (item.extents.empty() && item.size / 2 > allocated) return skip(item, "a file with more than 65535 holes");
  }
  if (status.stx_nlink > 1) first_names_.emplace(inode, item.path);
  apparent_size_ += item.size;
  file_path_ = item.path;
  cursor_ = snapshot::DataCursor(item);
}

std::size_t SnapshotSaver::read(std::span<char> buffer) {
  if (cursor_.stretch() == 0) return 0;
  const std::size_t most = std::min<std::uint64_t>(buffer.size(), cursor_.stretch());
  const auto size = static_cast<std::size_t>(
      checked(::pread(file_.get(), buffer.data(), most, static_cast<off_t>(cursor_.offset())), file_path_));
  if (size == 0) throw Error(code::conflict, "'" + file_path_ + "' shrank while it was read");
  cursor_.advance(size);
  return size;
}

}  // namespace sandmoat::guest
