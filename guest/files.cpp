#include "guest/files.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>

#include "protocol/tree/overwriter.hpp"
#include "protocol/tree/resolve.hpp"

namespace sandmoat::guest {
namespace {

tree::Place find_existing(int start, const std::string& path, bool follow) {
  tree::Place place = tree::resolve(start, path, {.follow_last = follow});
  struct stat status{};
  checked(::fstatat(place.folder.get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW), path);
  return place;
}

// Whether a file is in the volume, or is one that the sandbox can have made to look larger than it is. The device alone
// does not say, because a volume that is a plain folder may share it with the read-only system.
bool counts_toward_disk(int workspace_folder, int file) {
  struct statvfs mount{};
  struct stat status{};
  struct stat volume{};
  if (::fstatvfs(file, &mount) < 0 || ::fstat(file, &status) < 0 || ::fstat(workspace_folder, &volume) < 0) return true;
  if ((mount.f_flag & ST_RDONLY) != 0) return false;
  return status.st_dev == volume.st_dev || status.st_nlink > 1 || status.st_blocks * S_BLKSIZE < status.st_size;
}

}  // namespace

tree::Walker walker_for(int workspace_folder, const wire::Get& request) {
  return {find_existing(workspace_folder, request.path, request.follow), "", request.listing};
}

std::unique_ptr<tree::Writer> writer_for(int workspace_folder, const wire::Put& request) {
  Fd folder = tree::resolve_folder(workspace_folder, request.folder);
  if (!request.follow) return std::make_unique<tree::Writer>(std::move(folder));
  return std::make_unique<tree::Overwriter>(tree::open_folder(workspace_folder, ""), request.folder,
                                            request.executable);
}

void remove_path(int workspace_folder, const std::string& path) {
  const tree::Place place = find_existing(workspace_folder, path, false);
  if (place.name == ".") throw Error(code::invalid, "the workspace and the root themselves cannot be deleted");
  // Otherwise a folder that must stay, such as /tmp, would be emptied before the call fails.
  checked(::faccessat(place.folder.get(), ".", W_OK, 0), path);
  std::error_code error;
  std::filesystem::remove_all("/proc/self/fd/" + std::to_string(place.folder.get()) + "/" + place.name, error);
  if (error) throw tree::change_error(path, error.value());
}

void DownloadBudget::charge(tree::Entry& entry, int file) {
  if (entry.path.empty()) {
    outside_left_ = request_.max_outside_bytes(entry);
    may_leave_volume_ = outside_left_ > 0;
  }
  if (entry.kind != tree::Kind::file) return;
  // Sparse files and hard links can add up to more than the volume holds.
  const bool is_outside = may_leave_volume_ && !counts_toward_disk(workspace_, file);
  std::uint64_t& left = is_outside ? outside_left_ : volume_left_;
  if (entry.size <= left) {
    left -= entry.size;
    return;
  }
  entry.kind = tree::Kind::other;
  entry.size = 0;
  entry.target = is_outside ? "it would make the copy larger than the limit for files outside the writable folders"
                            : "it would make the copy larger than the run's `disk` limit";
}

Error with_limit_on_files(int workspace_folder, const Error& error) {
  struct statvfs volume{};
  const bool out_of_files = error.code() == code::no_space && ::fstatvfs(workspace_folder, &volume) == 0 &&
                            volume.f_files > 0 && volume.f_favail == 0;
  if (!out_of_files) return error;
  return {error.code(), std::string(error.what()) + ": the run is at its limit of " + std::to_string(volume.f_files) +
                            " files and folders, which a larger --disk raises"};
}

}  // namespace sandmoat::guest
