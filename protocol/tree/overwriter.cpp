#include "protocol/tree/overwriter.hpp"

#include <sys/sendfile.h>

#include <sandmoat/random.hpp>

#include "protocol/tree/resolve.hpp"

namespace sandmoat::tree {
namespace {

constexpr std::size_t copied_at_once = 1 * MiB;

// Empty, with errno set, on failure.
Fd open_nameless_file(int folder) {
  const std::string name = random_name(".sandmoat-");
  Fd file(::openat(folder, name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file) ::unlinkat(folder, name.c_str(), 0);
  return file;
}

Error not_a_plain_file(const std::string& path, const std::string& what) {
  return {code::conflict, "'" + path + "' cannot be written: " + what};
}

}  // namespace

void Overwriter::begin(const Entry& entry) {
  finish();
  Entry placed = entry;
  placed.path = path_ = join(folder_, entry.path);
  if (entry.kind == Kind::file) {
    begin_file(std::move(placed));
  } else if (entry.kind == Kind::folder) {
    copies_folder_ = true;
    make_folder(resolve(root(), path_, {.create = true}), entry.mode);
    resolve_folder(root(), path_);
  } else {
    const Place first =
        entry.kind == Kind::hard_link ? resolve(root(), join(folder_, entry.target), {.follow_last = true}) : Place();
    begin_at(resolve(root(), path_, {.create = true}), placed, first);
  }
}

void Overwriter::begin_file(Entry entry) {
  Place place = resolve(root(), path_, {.follow_last = true, .create = true});
  const int folder = place.folder.get();
  // A write there is an order to the kernel, which may take its time over it.
  if (is_in_proc(folder)) throw not_a_plain_file(path_, "a file in /proc");
  struct stat old{};
  if (::fstatat(folder, place.name.c_str(), &old, AT_SYMLINK_NOFOLLOW) < 0) return begin_at(std::move(place), entry);
  if (S_ISDIR(old.st_mode)) throw file_error(path_, EISDIR);
  if (!S_ISREG(old.st_mode)) throw not_a_plain_file(path_, special_file);

  // Within a folder, a read-only file is replaced as by `cp -f`. Git's objects are such files.
  const bool writable = ::faccessat(folder, place.name.c_str(), W_OK, 0) == 0;
  if (!writable && !copies_folder_) checked(-1, path_);
  mode_t mode = old.st_mode & 0777U;
  if (executable_) mode |= (mode & 0444U) >> 2U;
  // A rename is one step and needs less room, so it is used wherever it leaves the same result.
  const bool rename_will_do = old.st_nlink == 1 && old.st_uid == ::geteuid() && ::faccessat(folder, ".", W_OK, 0) == 0;
  if (writable && !rename_will_do) return begin_in_place(place, mode);
  entry.modified = 0;
  begin_at(std::move(place), entry);
  set_mode(mode);
}

void Overwriter::begin_in_place(const Place& place, mode_t mode) {
  // The name may have become a pipe since, so the open must not block and the type is read again.
  Fd target(
      ::openat(place.folder.get(), place.name.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!target || ::fstat(target.get(), &status) < 0) throw change_error(path_, errno);
  if (!S_ISREG(status.st_mode)) throw not_a_plain_file(path_, special_file);
  Fd gathered = open_nameless_file(place.folder.get());
  if (!gathered) gathered = open_nameless_file(root());
  checked(gathered.get(), path_);
  in_place_ = InPlace{.target = std::move(target), .gathered = std::move(gathered), .mode = mode};
}

void Overwriter::write(std::string_view bytes) {
  if (!in_place_) return Writer::write(bytes);
  if (const int failure = write_all(in_place_->gathered.get(), bytes); failure != 0) throw file_error(path_, failure);
  in_place_->size += static_cast<off_t>(bytes.size());
}

bool Overwriter::finish_part() {
  if (!in_place_) return Writer::finish_part();
  InPlace& file = *in_place_;
  const int target = file.target.get();
  if (file.copied < file.size) {
    // The room is taken before the first byte changes, so that a full disk leaves the old contents.
    if (file.copied == 0 && ::fallocate(target, FALLOC_FL_KEEP_SIZE, 0, file.size) < 0 && errno != EOPNOTSUPP) {
      throw change_error(path_, errno);
    }
    const ssize_t count = ::sendfile(target, file.gathered.get(), &file.copied, copied_at_once);
    if (count <= 0) throw change_error(path_, count < 0 ? errno : EIO);
    return true;
  }
  if (::ftruncate(target, file.size) < 0) throw change_error(path_, errno);
  if (executable_) checked(::fchmod(target, file.mode), path_);
  in_place_.reset();
  return false;
}

}  // namespace sandmoat::tree
