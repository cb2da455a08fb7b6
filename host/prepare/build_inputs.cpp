#include "host/prepare/build_inputs.hpp"

#include <fnmatch.h>
#include <sys/stat.h>

#include <filesystem>

#include <sandmoat/digest.hpp>
#include <sandmoat/streams.hpp>

#include "host/config/image.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_build_text = 1 * MiB;
constexpr std::size_t max_base_images = 64;
// A larger file is known by its size and time, since every start would have to read it.
constexpr std::uint64_t largest_compared_file = 1 * MiB;
constexpr std::array ignore_files{".containerignore", ".dockerignore"};

std::string read_build_text(const std::string& path) {
  std::error_code unknown;
  if (fs::exists(path, unknown) && !fs::is_regular_file(path, unknown)) {
    throw Error(code::invalid, path + " is not a file");
  }
  auto text = read_file(path, max_build_text);
  if (!text) throw Error(code::invalid, "cannot read " + path + ": " + errno_text(errno));
  if (text->size() > max_build_text) throw Error(code::too_large, path + " is larger than 1MiB");
  return std::move(*text);
}

std::string ignore_text(const std::string& folder) {
  for (const char* name : ignore_files) {
    if (std::error_code unknown; fs::exists(folder + "/" + name, unknown)) return read_build_text(folder + "/" + name);
  }
  return "";
}

std::string size_and_time(const std::string& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);  // If it is missing, the build says so.
  return std::to_string(status.st_size) + " " + std::to_string(status.st_mtim.tv_sec) + "." +
         std::to_string(status.st_mtim.tv_nsec);
}

}  // namespace

BuildInputs::BuildInputs(std::string containerfile, const FolderReader& read_folder,
                         const std::vector<std::string>& hidden)
    : path_(std::move(containerfile)),
      folder_(fs::weakly_canonical(fs::path(path_).parent_path())),
      text_(read_build_text(path_)),
      read_folder_(read_folder),
      ignored_(ignore_text(folder_)) {
  for (const std::string& path : hidden) {
    const std::string real = path.empty() ? "" : fs::weakly_canonical(path).native();
    if (real.empty() || !tree::within(real, folder_)) continue;
    if (real == folder_) throw Error(code::invalid, path_ + " must not lie in the state folder itself");
    hidden_.push_back(tree::beneath(real, folder_));
  }
  ContainerfileNeeds needs = needs_of(text_);
  if (needs.images.size() > max_base_images) throw Error(code::too_large, path_ + " names more than 64 images");
  for (const auto& [name, image] : needs.images) images_[name] = image_named(image);
  sources_ = std::move(needs.sources);
  // A link may lead to anything else in the context.
  for (const fs::directory_entry& entry :
       sources_.empty() ? fs::directory_iterator() : fs::directory_iterator(folder_)) {
    if (entry.is_symlink() && is_source(entry.path().filename())) sources_ = {"*"};
  }
}

std::string BuildInputs::image_named(const std::string& name) const {
  for (const std::string_view transport : {"oci-archive:", "docker-archive:", "oci:"}) {
    if (!name.starts_with(transport)) continue;
    const std::string path = name.substr(transport.size());
    if (path.find(':') == std::string::npos) return (fs::path(folder_) / path).lexically_normal();
    throw Error(code::invalid,
                path_ + " names the image " + quote(name) + "; give only the path, which must hold one image");
  }
  if (auto reference = image_reference(name)) return std::move(*reference);
  throw Error(code::invalid, path_ + " names the image " + quote(name) +
                                 ", which must be a reference such as python:3.12-slim, or oci-archive:PATH");
}

bool BuildInputs::is_source(const std::string& name) const {
  return std::ranges::any_of(
      sources_, [&](const std::string& glob) { return glob == name || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

bool BuildInputs::leaves_out(const tree::Entry& entry) const {
  const std::string& path = entry.path;
  if (path.empty()) return false;
  if (entry.kind == tree::Kind::other && !tree::is_unreadable(entry)) return true;
  if (std::ranges::count(ignore_files, path) > 0) return sources_.empty();
  if (path.find('/') == std::string::npos && !is_source(path)) return true;
  return std::ranges::count(hidden_, path) > 0 || ignored_.leaves_out(path, entry.kind == tree::Kind::folder);
}

std::unique_ptr<BuildContext> BuildInputs::context() const {
  return read_folder_(folder_, [this](const tree::Entry& entry) { return leaves_out(entry); });
}

std::string BuildInputs::digest() const {
  std::string digest = sha256_hex(text_);
  for (const auto& [name, image] : images_) {
    if (!image.starts_with('/')) continue;
    digest = sha256_hex(digest + size_and_time(fs::is_directory(image) ? image + "/index.json" : image));
  }
  if (sources_.empty()) return digest;
  const auto entries = context();
  std::uint64_t count = 0;
  while (const auto entry = entries->next()) {
    const std::string path = tree::join(folder_, entry->path);
    if (++count > tree::max_entries) throw Error(code::too_large, folder_ + " holds more than 1000000 files");
    if (tree::is_unreadable(*entry)) {
      throw Error(code::invalid,
                  "cannot read " + printable(path) + ": " + entry->target + "; list it in .containerignore");
    }
    std::string contents = entry->target;
    if (entry->kind == tree::Kind::file) {
      contents = entry->size > largest_compared_file ? size_and_time(path) : sha256_hex_of(*entries);
    }
    const std::string kind_and_mode = std::to_string(static_cast<int>(entry->kind)) + " " + std::to_string(entry->mode);
    digest = sha256_hex(digest.append(entry->path).append(1, '\0').append(kind_and_mode + " ").append(contents));
  }
  return digest;
}

}  // namespace sandmoat::host
