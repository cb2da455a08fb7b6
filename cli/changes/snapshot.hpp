#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "protocol/tree/entry.hpp"
#include "protocol/tree/writer.hpp"

namespace sandmoat::cli {

/// The inputs at one moment, by their paths in the workspace. Files and links are copied into a local folder. No
/// `.git` is, so git never finds one there.
class Snapshot {
 public:
  /// Empties `folder`, or makes it.
  explicit Snapshot(std::filesystem::path folder);

  void add(const tree::Entry& entry, Reader& contents);

  [[nodiscard]] std::filesystem::path local(const std::string& path) const { return folder_ / path; }
  [[nodiscard]] const std::map<std::string, tree::Entry>& entries() const { return entries_; }
  /// The file or link at `path`, or null.
  [[nodiscard]] const tree::Entry* content_at(const std::string& path) const;
  [[nodiscard]] bool is_empty_folder(const std::string& path) const;
  /// A hash of the contents of the file at `path`. It is not fit to prove that two files are the same.
  [[nodiscard]] std::size_t fingerprint(const std::string& path) const;
  /// Whether a file or link is the same in both, as far as git can tell.
  [[nodiscard]] bool same_in(const Snapshot& other, const std::string& path) const;

  /// The folders that hold a `.git`.
  [[nodiscard]] const std::set<std::string>& work_trees() const { return work_trees_; }
  /// Has `add` keep the index files that it meets, for `tracked_in`.
  void keep_indexes() { keeps_indexes_ = true; }
  /// The files and links that the repository of a work tree tracks. Empty if its index is damaged.
  [[nodiscard]] std::optional<std::set<std::string>> tracked_in(const std::string& work_tree) const;

 private:
  void add_git_entry(const tree::Entry& entry, Reader& contents);

  std::filesystem::path folder_;
  tree::Writer writer_;
  std::map<std::string, tree::Entry> entries_;
  std::set<std::string> work_trees_;
  bool keeps_indexes_ = false;
  std::map<std::string, std::string> git_folders_;  // Of the work trees whose `.git` is a file.
  // By their git folder, and then by name. A split index is several files.
  std::map<std::string, std::map<std::string, std::string>> indexes_;
  std::size_t index_bytes_ = 0;
};

}  // namespace sandmoat::cli
