#pragma once

#include <sandmoat/descriptors.hpp>
#include <sandmoat/types.hpp>

#include "cli/copy/git_files.hpp"

namespace sandmoat::cli {

/// Throws if a local path leads into a repository's data, by whatever name or link.
void require_outside_git(const std::string& path);

/// Keeps one download out of the data of the repositories on this machine, where a hook or a setting would be run by
/// the next git command. A download may bring a repository of its own, but not into a folder that another one tracks.
class RepositoryGuard : public Interface {
 public:
  /// `folder` is where the download's paths start.
  explicit RepositoryGuard(const Fd& folder);
  /// Removes the repositories of a download that broke off, so that it can be made again.
  ~RepositoryGuard() override;

  /// Throws unless `path` may be written. Call it before each entry.
  void check(const std::string& path);
  /// Keeps the new repositories, and warns of them.
  void finish();

 private:
  bool allows(const std::string& path);

  std::filesystem::path root_;
  TrackedFiles tracked_;
  std::map<std::string, bool> verdicts_;  // Each is from before the download first wrote at that path.
  std::vector<std::string> new_repositories_;
};

}  // namespace sandmoat::cli
