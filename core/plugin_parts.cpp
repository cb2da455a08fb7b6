#include "core/plugin_parts.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <set>

#include <sandmoat/descriptors.hpp>
#include <sandmoat/digest.hpp>
#include <sandmoat/streams.hpp>
#include <sandmoat/text.hpp>

#include "core/library.hpp"

namespace sandmoat::core {
namespace {

constexpr std::size_t most_files_in_a_part = 10'000;

// The paths of everything but folders within `folder`, in order. A link to a folder is listed, and later refused.
std::set<std::string> files_within(const std::string& folder) {
  std::set<std::string> files;
  try {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_symlink() || !entry.is_directory()) files.insert(entry.path());
      if (files.size() > most_files_in_a_part) throw Error(code::too_large, folder + " has more than 10000 files");
    }
  } catch (const std::filesystem::filesystem_error& error) {
    throw file_error(folder, error.code().value());
  }
  return files;
}

// Any write to a file changes this text, since nobody can set a file's time of change.
std::string state_of_files(const std::set<std::string>& files) {
  std::string state;
  for (const std::string& file : files) {
    struct stat status{};
    checked(::stat(file.c_str(), &status), file);
    if (!S_ISREG(status.st_mode)) throw Error(code::invalid, file + " is not a regular file");
    state += join({file, std::to_string(status.st_dev), std::to_string(status.st_ino), std::to_string(status.st_size),
                   std::to_string(status.st_ctim.tv_sec), std::to_string(status.st_ctim.tv_nsec), "\n"},
                  " ");
  }
  return state;
}

std::string checksum_of_file(const std::string& path) {
  const Fd file(checked(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), path));
  FdReader reader(file.get(), path);
  return sha256_hex_of(reader);
}

std::string checksum_of_folder(const std::string& folder, const std::set<std::string>& files) {
  std::string listing;
  for (const std::string& file : files)
    listing += checksum_of_file(file) + "  " + file.substr(folder.size() + 1) + "\n";
  return sha256_hex(listing);
}

}  // namespace

PluginParts::PluginParts(std::string_view listing, const std::string& library, const std::string& helper_dir,
                         bool pinned) {
  for (const std::string& line : split(listing, '\n')) {
    const std::vector<std::string> words = split(line, ' ');
    if (words.size() < 3) continue;
    const std::string& sha256 = words[0];
    const std::string folder = words[1] == "helpers" ? helper_dir : library.substr(0, library.rfind('/'));
    const std::string name = join({words.begin() + 2, words.end()}, " ");
    check(parts_[name] = {.path = folder + "/" + name, .sha256 = pinned ? sha256 : ""});
  }
}

std::string PluginParts::path(const std::string& name) const {
  const Part& part = find(name);
  check(part);
  return part.path;
}

const void* PluginParts::load(const std::string& name, const char* symbol) const {
  const Part& part = find(name);
  const void* address = Library(part.path, part.sha256).find(symbol);
  if (address == nullptr) throw Error(code::internal, part.path + " has no `" + symbol + "`");
  return address;
}

const PluginParts::Part& PluginParts::find(const std::string& name) const {
  const auto found = parts_.find(name);
  if (found == parts_.end()) throw Error(code::internal, "the plugin has no part named " + name);
  return found->second;
}

// A runtime asks for its programs with every sandbox, so files are read again only after they have changed.
void PluginParts::check(const Part& part) const {
  if (part.sha256.empty()) return;
  std::error_code missing;
  const bool is_folder = std::filesystem::is_directory(part.path, missing);
  const std::set<std::string> files = is_folder ? files_within(part.path) : std::set{part.path};
  const std::string state = part.path + "\n" + state_of_files(files);
  const std::scoped_lock lock(mutex_);
  if (state == part.checked_state) return;
  require_checksum(part.path, is_folder ? checksum_of_folder(part.path, files) : checksum_of_file(part.path),
                   part.sha256);
  part.checked_state = state;
}

}  // namespace sandmoat::core
