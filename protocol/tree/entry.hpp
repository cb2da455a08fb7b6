#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <climits>

#include <sandmoat/types.hpp>

/// Trees of files on their way into or out of a sandbox. The guest and the host use the same code at both ends.
namespace sandmoat::tree {

inline constexpr std::size_t max_path = 4096;
inline constexpr std::size_t max_depth = 128;
inline constexpr std::uint64_t max_entries = 1'000'000;

/// `hard_link` comes only from a tar file. `other` is a device, a pipe, a socket, a mount or something unreadable.
enum class Kind : std::uint8_t { file, folder, link, hard_link, other };

inline constexpr const char* special_file = "a device, pipe or socket";
inline constexpr const char* mounted_folder = "a mounted folder";

struct Entry {
  std::string path;  ///< From the tree's root. Empty for the root itself.
  Kind kind = Kind::file;
  std::uint16_t mode = 0644;
  std::uint64_t size = 0;
  std::uint64_t modified = 0;  ///< Unix seconds; 0 for now.
  std::string target;          ///< Of a link; for `other`, what it is.
};

/// Whether it is a file or a folder that could not be read.
inline bool is_unreadable(const Entry& entry) {
  return entry.kind == Kind::other && entry.target != special_file && entry.target != mounted_folder;
}

inline bool is_mount(const Entry& entry) { return entry.kind == Kind::other && entry.target == mounted_folder; }

/// Entries in order, parents first. `read` gives the contents of the file that `next` returned last.
class Source : public Reader {
 public:
  virtual std::optional<Entry> next() = 0;
};

/// The names in a relative path, without "." and empty ones. Throws for "..", NUL, a leading slash, or a limit.
std::vector<std::string> split(std::string_view path);

/// The path as `split` reads it.
std::string normalize(std::string_view path);

/// The one spelling of a path in a sandbox: from /workspace if it lies there, and otherwise absolute. So the workspace
/// itself has the empty path. Throws as `split` does, except for a leading slash.
std::string sandbox_path(std::string_view path);

/// Whether every name in this folder would have a path within the limits.
inline bool may_descend(const std::string& path) {
  return path.size() + 1 + NAME_MAX <= max_path &&
         static_cast<std::size_t>(std::ranges::count(path, '/')) + 2 <= max_depth;
}

inline std::string join(const std::string& folder, const std::string& name) {
  return folder.empty() || folder == "/" || name.empty() ? folder + name : folder + "/" + name;
}

/// Whether `path` is `folder` or lies beneath it. Every path lies beneath the empty one.
inline bool within(std::string_view path, std::string_view folder) {
  if (folder == "/") return path.starts_with('/');
  return folder.empty() || (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

/// What follows `folder` in a path that is within it.
inline std::string beneath(const std::string& path, const std::string& folder) {
  const bool has_separator = !folder.empty() && folder != "/";
  return path.substr(std::min(folder.size() + (has_separator ? 1 : 0), path.size()));
}

inline std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

inline std::string parent_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

}  // namespace sandmoat::tree
