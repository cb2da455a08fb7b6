#include "image.hpp"

#include <filesystem>

#include "../text.hpp"
#include "mounts.hpp"
#include "plan.hpp"

namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_image_entries = 1000;  // Each is a mount.

// The entries of one of the image's folders that the container's root lacks, by their paths within the image.
std::vector<std::pair<std::string, fs::file_status>> missing_entries(const std::string& folder) {
  const std::string source = image_root + folder.substr(0, folder.size() - 1);
  if (!has_no_link(source) || !fs::is_directory(source)) return {};
  if (::access(source.c_str(), R_OK | X_OK) < 0 && errno == EACCES) {
    throw Error(code::invalid, "the image's folder " + folder + " must be readable by all users");
  }
  std::vector<std::pair<std::string, fs::file_status>> entries;
  std::size_t count = 0;
  for (const auto& entry : fs::directory_iterator(source)) {
    if (++count > max_image_entries) throw Error(code::too_large, "the image has over 1000 entries in " + folder);
    const std::string path = folder + entry.path().filename().string();
    if (!fs::exists(fs::symlink_status(inside(path)))) entries.emplace_back(path, entry.symlink_status());
  }
  return entries;
}

}  // namespace

void add_image(const Fd& image) {
  fs::create_directory(image_root);
  attach(image, image_root);
  for (const char* folder : merged_folders) {
    for (const auto& [path, status] : missing_entries(folder)) {
      if (fs::is_symlink(status)) fs::copy_symlink(image_root + path, inside(path));
      if (!fs::is_directory(status) && !fs::is_regular_file(status)) continue;
      make_mount_point(inside(path), fs::is_directory(status));
      bind_mount(image_root + path, inside(path));
    }
  }
  // A server expects the folder that its package made for its socket.
  for (const auto& [path, status] : missing_entries("/run/")) {
    if (fs::is_directory(status)) make_agents_folder(inside(path));
  }
}

}  // namespace sandmoat::local
