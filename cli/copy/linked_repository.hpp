#pragma once

#include <filesystem>
#include <memory>

#include "protocol/tree/walker.hpp"

namespace sandmoat::cli {

/// Where a linked work tree or a submodule keeps its repository. Its own `.git` is only a file that points there.
struct LinkedRepository {
  std::filesystem::path own;     ///< Has its HEAD and its index.
  std::filesystem::path common;  ///< Has its objects, refs and configuration. For a submodule, it is `own`.

  /// Empty unless the repository also points back at `work_tree`, which must hold no link. A sandbox may have written
  /// the `.git` file, and must not be able to name a repository of this machine for the next run to be given.
  static std::optional<LinkedRepository> of(const std::filesystem::path& work_tree);
};

/// Reads a linked repository as the `.git` folder of an ordinary one. What belongs to its other work trees is left out,
/// and so is all that does not have one of git's own names.
class LinkedRepositoryWalker {
 public:
  /// The first entry is that folder, and has the path `git_folder`.
  LinkedRepositoryWalker(LinkedRepository repository, std::string git_folder);

  std::optional<tree::Entry> next();
  /// The walk that `next` has taken its entry from.
  tree::Walker& walker() { return *walker_; }
  /// Where a path of that walk is on this machine.
  [[nodiscard]] std::filesystem::path local(const std::string& path) const;
  [[nodiscard]] const std::string& git_folder() const { return git_folder_; }

 private:
  [[nodiscard]] bool is_wanted(const tree::Entry& entry) const;

  LinkedRepository repository_;
  std::string git_folder_;
  std::filesystem::path walked_;  // First the common folder, then the work tree's own.
  std::unique_ptr<tree::Walker> walker_;
};

}  // namespace sandmoat::cli
