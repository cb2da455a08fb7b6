#include "open_parts.hpp"

#include <filesystem>

#include "../text.hpp"
#include "image.hpp"
#include "mounts.hpp"

// The image's files belong to a user who is not mapped in the sandbox, so an overlay cannot copy them up when they are
// first written. They are copied beforehand instead, and an overlay only shows the rest of their tree.
namespace sandmoat::local {
namespace {

namespace fs = std::filesystem;

// Copies a file, or a folder without its contents, for the agent to own. Returns false if the image does not have it
// as an open part any more. That can happen to an image that is used in place.
bool copy_open_part(const std::string& path, const std::string& copy) {
  const std::string source = image_root + path;
  if (!has_no_link(source)) return false;
  const fs::file_status status = fs::status(source);
  if ((status.permissions() & fs::perms::others_write) == fs::perms::none) return false;
  if (fs::is_directory(status)) {
    fs::create_directories(copy);
  } else if (fs::is_regular_file(status)) {
    fs::create_directories(fs::path(copy).parent_path());
    fs::copy_file(source, copy);
    fs::last_write_time(copy, fs::last_write_time(source));
  } else {
    return false;
  }
  fs::permissions(copy, status.permissions() & (fs::perms::all | fs::perms::sticky_bit));
  give_to_agent(copy);
  return true;
}

}  // namespace

std::vector<std::string> add_open_parts(const std::string& list) {
  const std::vector<std::string> records = fields(list, std::string_view("\0", 1));
  const auto kind_of = [](const std::string& record) { return static_cast<OpenPart>(record.front()); };
  std::vector<std::string> mounts;
  for (std::size_t first = 0, end = 0; first < records.size(); first = end) {
    end = first + 1;
    while (end < records.size() && kind_of(records[end]) == OpenPart::within) ++end;

    const std::string top = records[first].substr(1);
    const std::string copy = std::string(volume_folder) + "/open-" + std::to_string(first);
    if (!has_no_link(inside(top)) || !copy_open_part(top, copy)) continue;
    for (std::size_t next = first + 1; next < end; ++next) {
      const std::string path = records[next].substr(1);
      copy_open_part(path, copy + path.substr(top.size()));
    }
    if (kind_of(records[first]) == OpenPart::whole_tree) {
      bind_mount(copy, inside(top));
    } else if (mount_overlay(inside(top), {open_path(image_root + top).get()}, copy) != 0) {
      continue;  // The volume's file system cannot be an overlay's upper layer.
    }
    mounts.push_back(inside(top));
  }
  return mounts;
}

}  // namespace sandmoat::local
