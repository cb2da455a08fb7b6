#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

// Git's own files, read as plain data. A repository's settings can make git run programs, and any repository may
// have come out of a sandbox, so this program never starts git in one.
namespace sandmoat::cli {

inline constexpr std::size_t max_index_mebibytes = 256;

/// Whether a name is `.git`, on a file system that ignores case too.
bool is_dot_git(const std::string& name);
/// Whether a local folder holds a repository's data, whatever its name.
bool is_git_folder(const std::filesystem::path& folder);
/// The top of the work tree that git would find from a local path, which must hold no link.
std::optional<std::filesystem::path> work_tree_of(const std::filesystem::path& path);
/// Where a `.git` that is a file says that its repository's data is.
std::filesystem::path git_file_target(std::string_view contents);
/// The folder with a local work tree's repository data.
std::filesystem::path git_folder_of(const std::filesystem::path& work_tree);

/// The start of one of git's small files. It is empty if there is no such regular file.
std::string git_text(const std::filesystem::path& path);

/// Passes each path in an index file. If that is damaged, it passes none and returns false.
bool for_each_tracked(std::string_view index, const std::function<void(const std::string&)>& take);

/// Says what the local repositories track, and reads the index of each only once.
class TrackedFiles {
 public:
  /// Whether the nearest repository tracks this file, or any file beneath this folder.
  bool contains(const std::filesystem::path& path);

 private:
  std::map<std::filesystem::path, std::set<std::string>> by_work_tree_;
};

/// The refs that hold someone's work: branches, tags, notes, the stash and a detached HEAD.
class Refs {
 public:
  /// Whether `read` wants the file with this path in a git folder.
  static bool are_in(const std::string& path);
  /// Whether `path` is the HEAD of the repository, or of one of its linked work trees.
  static bool is_head(const std::string& path);
  void read(const std::string& path, std::string_view contents);

  /// Each ref's full name, and the id of its object.
  [[nodiscard]] const std::map<std::string, std::string>& tips() const { return tips_; }
  /// False if they are in a reftable, which only git can read.
  [[nodiscard]] bool are_known() const { return !reftable_; }

 private:
  std::map<std::string, std::string> tips_;
  bool reftable_ = false;
};

/// `text` without the passwords and tokens in its URLs.
std::string without_url_credentials(std::string_view text);
/// A git configuration file without those, and without the settings that hold or lead to credentials.
std::string without_config_credentials(std::string_view config);
/// A git configuration file without the settings that say where its work tree is, or that it has none.
std::string without_work_tree_settings(std::string_view config);
/// The value of `core.worktree`, or nothing.
std::string work_tree_in_config(std::string_view config);

}  // namespace sandmoat::cli
