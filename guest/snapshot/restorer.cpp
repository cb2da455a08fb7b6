#include "guest/snapshot/restorer.hpp"

#include <sys/sendfile.h>

namespace sandmoat::guest {
namespace {

template <class Result>
Result checked_for(const snapshot::Item& item, Result result) {
  if (result >= 0) return result;
  const int failure = errno;
  throw file_error(snapshot::path_in_sandbox(item.path), failure);
}

std::array<timespec, 2> times_of(const snapshot::Item& item) {
  return {timespec{.tv_nsec = UTIME_OMIT}, timespec{static_cast<time_t>(item.modified), item.nanoseconds}};
}

bool has_mode_and_time(const struct statx& status, const snapshot::Item& item) {
  return (status.stx_mode & 07777U) == item.mode && status.stx_mtime.tv_nsec == item.nanoseconds &&
         static_cast<std::uint64_t>(status.stx_mtime.tv_sec) == item.modified;
}

tree::Place place_of(const std::string& path) {
  const std::string root = path.substr(0, path.find('/'));
  const Fd folder(checked(::open(snapshot::path_in_sandbox(root).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), root));
  return tree::locate(folder.get(), tree::beneath(path, root));
}

}  // namespace

void SnapshotRestorer::begin(snapshot::Item item) {
  finish_file();
  leave_until(static_cast<std::size_t>(std::ranges::count(item.path, '/')));
  if (levels_.empty()) {
    const std::string root = snapshot::path_in_sandbox(item.path);
    return enter(AT_FDCWD, root, std::move(item), status_of(AT_FDCWD, root));
  }
  item_ = std::move(item);
  const int folder = levels_.back().folder.get();
  const std::string name = tree::name_of(item_.path);
  auto before = levels_.back().stale.erase(name) > 0 ? status_of(folder, name) : std::nullopt;
  if (before && is_mount(*before)) {
    throw Error(code::conflict,
                "the snapshot has " + snapshot::path_in_sandbox(item_.path) + ", where this run has a mount");
  }
  const bool same_folder = before && item_.kind == snapshot::Kind::folder && S_ISDIR(before->stx_mode);
  const bool like_file = before && item_.kind == snapshot::Kind::file && S_ISREG(before->stx_mode) &&
                         item_.extents.empty() && before->stx_size == item_.size && before->stx_nlink == 1 &&
                         has_mode_and_time(*before, item_);
  if (before && !same_folder && !like_file) {
    const std::size_t depth = levels_.size();
    start_removing(name);
    leave_until(depth);
    before.reset();
  }
  switch (item_.kind) {
    case snapshot::Kind::folder:
      return enter(folder, name, item_, before);
    case snapshot::Kind::file:
      return open_file(name, before);
    case snapshot::Kind::hard_link:
      return make_hard_link(name);
    case snapshot::Kind::link:
      checked_for(item_, ::symlinkat(item_.target.c_str(), folder, name.c_str()));
      break;
    default:
      checked_for(item_, ::mkfifoat(folder, name.c_str(), 0600));
      checked_for(item_, ::fchmodat(folder, name.c_str(), item_.mode, 0));
  }
  checked_for(item_, ::utimensat(folder, name.c_str(), times_of(item_).data(), AT_SYMLINK_NOFOLLOW));
}

void SnapshotRestorer::enter(int parent, const std::string& name, snapshot::Item item,
                             const std::optional<struct statx>& before) {
  if (!before) checked_for(item, ::mkdirat(parent, name.c_str(), S_IRWXU));
  Level level{.folder = open_own_folder(parent, name, before ? before->stx_mode : S_IRWXU, S_IRWXU)};
  checked_for(item, level.folder.get());
  if (before) {
    for (FolderNames names(level.folder, item.path); auto found = names.next();) level.stale.insert(std::move(*found));
  }
  level.item = std::move(item);
  levels_.push_back(std::move(level));
}

// Deletes a name of the innermost folder. A folder is only entered, and goes when it is left.
void SnapshotRestorer::start_removing(const std::string& name) {
  const int folder = levels_.back().folder.get();
  const snapshot::Item item{.path = tree::join(levels_.back().item.path, name)};
  const auto status = status_of(folder, name);
  if (!status || is_mount(*status)) return;
  if (!S_ISDIR(status->stx_mode)) {
    checked_for(item, ::unlinkat(folder, name.c_str(), 0));
    return;
  }
  enter(folder, name, item, status);
  levels_.back().doomed = true;
}

void SnapshotRestorer::leave_until(std::size_t depth) {
  while (levels_.size() > depth) {
    if (std::set<std::string>& stale = levels_.back().stale; !stale.empty()) {
      start_removing(stale.extract(stale.begin()).value());
      continue;
    }
    const Level level = std::move(levels_.back());
    levels_.pop_back();
    const snapshot::Item& item = level.item;
    if (level.doomed) {
      // One that leads to a mount has to stay.
      const int removed = ::unlinkat(levels_.back().folder.get(), tree::name_of(item.path).c_str(), AT_REMOVEDIR);
      if (removed < 0 && errno != ENOTEMPTY) checked_for(item, -1);
      continue;
    }
    if ((item.mode & S_IXUSR) == 0) closed_folders_.emplace_back(item.path, item.mode);
    const bool set = ::fchmod(level.folder.get(), item.mode | S_IXUSR) == 0 &&
                     ::futimens(level.folder.get(), times_of(item).data()) == 0;
    // The platform may own the two roots, and the folders that it has made for mounts.
    if (!set && errno != EPERM) checked_for(item, -1);
  }
}

void SnapshotRestorer::open_file(const std::string& name, const std::optional<struct statx>& before) {
  const int folder = levels_.back().folder.get();
  comparing_ = before.has_value();
  file_ = comparing_ ? open_own_file(folder, name, item_.mode)
                     : Fd(::openat(folder, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  checked_for(item_, file_.get());
  if (!item_.extents.empty()) checked_for(item_, ::ftruncate(file_.get(), static_cast<off_t>(item_.size)));
  cursor_ = snapshot::DataCursor(item_);
}

// At the first difference, the file is opened for writing instead.
bool SnapshotRestorer::already_has(std::string_view bytes) {
  if (!comparing_) return false;
  compared_.resize(bytes.size());
  const ssize_t size = ::pread(file_.get(), compared_.data(), compared_.size(), static_cast<off_t>(cursor_.offset()));
  if (size == std::ssize(bytes) && compared_ == bytes) return true;
  comparing_ = false;
  checked_for(item_, ::fchmod(file_.get(), 0600));
  const std::string name = tree::name_of(item_.path);
  file_.reset(
      checked_for(item_, ::openat(levels_.back().folder.get(), name.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC)));
  return false;
}

void SnapshotRestorer::write(std::string_view bytes) {
  while (!bytes.empty()) {
    if (cursor_.stretch() == 0) throw Error(code::invalid, "'" + item_.path + "' has more data than its size");
    const std::string_view piece = bytes.substr(0, cursor_.stretch());
    std::size_t done = piece.size();
    if (!already_has(piece)) {
      const auto offset = static_cast<off_t>(cursor_.offset());
      done = static_cast<std::size_t>(checked_for(item_, ::pwrite(file_.get(), piece.data(), piece.size(), offset)));
    }
    cursor_.advance(done);
    bytes.remove_prefix(done);
  }
}

void SnapshotRestorer::finish_file() {
  if (cursor_.stretch() > 0) throw Error(code::invalid, "'" + item_.path + "' has less data than its size");
  const Fd file = std::move(file_);
  if (!file || std::exchange(comparing_, false)) return;
  checked_for(item_, ::fchmod(file.get(), item_.mode));
  checked_for(item_, ::futimens(file.get(), times_of(item_).data()));
}

void SnapshotRestorer::make_hard_link(const std::string& name) {
  const tree::Place first = place_of(item_.target);
  if (::linkat(first.folder.get(), first.name.c_str(), levels_.back().folder.get(), name.c_str(), 0) == 0) return;
  if (errno != EXDEV && errno != EMLINK) checked_for(item_, -1);
  // This sandbox has the two names on different mounts, or allows a file fewer names. So the second becomes a copy.
  const Fd original = open_own_file(first.folder.get(), first.name, item_.mode);
  checked_for(item_, original.get());
  open_file(name, std::nullopt);
  while (checked_for(item_, ::sendfile(file_.get(), original.get(), nullptr, 1 * GiB)) > 0) {
  }
}

void SnapshotRestorer::finish() {
  finish_file();
  leave_until(0);
  for (const auto& [path, mode] : closed_folders_) {
    const tree::Place place = place_of(path);
    checked(::fchmodat(place.folder.get(), place.name.c_str(), mode, 0), path);
  }
}

}  // namespace sandmoat::guest
