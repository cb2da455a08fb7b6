#pragma once

#include "cli/copy/repository_guard.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {

/// Makes the folder if it is missing, and checks that it can be written and is no part of a repository's data.
Fd open_local_folder(const std::string& path);

/// Receives what a sandbox wrote. It takes only files and folders, and one that fails does not cost the others.
class LocalFolder {
 public:
  explicit LocalFolder(const Fd& folder) : folder_(folder), guard_(folder) {}

  /// `origin` is the entry's path for messages. Throws only if `contents` cannot be read.
  void add(const tree::Entry& entry, Reader& contents, const std::string& origin);
  /// Names what was left behind, and throws if that includes a file or a folder.
  void finish();

 private:
  const Fd& folder_;
  RepositoryGuard guard_;
  std::vector<std::string> skipped_;
  std::vector<std::string> failures_;
  std::size_t lost_ = 0;
};

}  // namespace sandmoat::cli
