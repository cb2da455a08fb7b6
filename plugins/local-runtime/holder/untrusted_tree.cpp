#include "untrusted_tree.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <memory>

#include "../text.hpp"

namespace sandmoat::local {
namespace {

constexpr std::size_t max_measured_depth = 1000;  // Each level takes a descriptor.
constexpr std::string_view cannot_measure = "its files cannot be measured";

struct CloseListing {
  void operator()(DIR* listing) const { ::closedir(listing); }
};
using Listing = std::unique_ptr<DIR, CloseListing>;

// Null, with errno set, if that is no folder.
Listing open_listing(int parent, const char* name) {
  Fd folder(::openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return Listing(folder ? ::fdopendir(folder.release()) : nullptr);
}

// Null at the end.
const char* next_name(const Listing& listing) {
  while (const dirent* entry = ::readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return entry->d_name;
  }
  return nullptr;
}

// Removes all that is directly in a folder, except for its folders. Returns the names of those.
std::vector<std::string> remove_files(const Listing& listing, const std::string& what) {
  std::vector<std::string> folders;
  while (const char* name = next_name(listing)) {
    if (::unlinkat(::dirfd(listing.get()), name, 0) == 0) continue;
    if (errno != EISDIR) checked(-1, what);
    folders.emplace_back(name);
  }
  return folders;
}

}  // namespace

Measurement measure_tree(const std::string& path, TreeSize most, const std::function<void()>& meanwhile) {
  TreeSize size;
  bool missed_something = false;
  std::vector<Listing> levels;
  const auto descend = [&](int parent, const char* name) {
    if (Listing listing = open_listing(parent, name)) {
      levels.push_back(std::move(listing));
    } else if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) {
      missed_something = true;
    } else {
      checked(-1, cannot_measure);
    }
  };
  descend(AT_FDCWD, path.c_str());
  while (!levels.empty() && size.bytes <= most.bytes && size.files <= most.files) {
    if (levels.size() > max_measured_depth) {
      throw Error(code::too_large, std::string(cannot_measure) + ", because its folders are nested over 1000 deep");
    }
    const char* name = next_name(levels.back());
    if (name == nullptr) {
      levels.pop_back();
      continue;
    }
    if (++size.files % 1024 == 0) meanwhile();
    const int parent = ::dirfd(levels.back().get());
    struct stat status{};
    if (::fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
      if (errno != ENOENT) checked(-1, cannot_measure);
      missed_something = true;
      continue;
    }
    // All the hard links of a file are within the volume, so each counts for its share.
    const auto links =
        S_ISDIR(status.st_mode) ? 1 : std::max(static_cast<std::int64_t>(status.st_nlink), std::int64_t{1});
    size.bytes += status.st_blocks * S_BLKSIZE / links;
    if (S_ISDIR(status.st_mode)) descend(parent, name);
  }
  return {size, missed_something};
}

void remove_tree(const std::string& path) {
  const std::string what = "cannot remove " + path;
  Listing current = open_listing(AT_FDCWD, path.c_str());
  if (!current && errno == ENOENT) return;
  if (!current) throw file_error(what, errno);
  const auto move_to = [&](const std::string& name) {
    Listing next = open_listing(::dirfd(current.get()), name.c_str());
    if (!next) throw file_error(what, errno);
    current = std::move(next);
  };
  // For each level down to the current one, the folders that are left in it. The last of each is on the way down.
  std::vector<std::vector<std::string>> left{remove_files(current, what)};
  while (left.size() > 1 || !left.back().empty()) {
    if (left.back().empty()) {
      left.pop_back();
      move_to("..");
      checked(::unlinkat(::dirfd(current.get()), left.back().back().c_str(), AT_REMOVEDIR), what);
      left.back().pop_back();
    } else {
      move_to(left.back().back());
      left.push_back(remove_files(current, what));
    }
  }
  checked(::rmdir(path.c_str()), what);
}

}  // namespace sandmoat::local
