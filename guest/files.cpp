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

Error with_limit_on_files(int workspace_folder, const Error& error) {
  struct statvfs volume{};
  const bool out_of_files = error.code() == code::no_space && ::fstatvfs(workspace_folder, &volume) == 0 &&
                            volume.f_files > 0 && volume.f_favail == 0;
  if (!out_of_files) return error;
  return {error.code(), std::string(error.what()) + ": the run is at its limit of " + std::to_string(volume.f_files) +
                            " files and folders, which a larger --disk raises"};
}

}  // namespace sandmoat::guest
