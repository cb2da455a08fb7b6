#pragma once

#include "cli/copy/inner_links.hpp"
#include "cli/copy/repository_guard.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {

/// Makes the folder if it is missing, and checks that it can be written and is no part of a repository's data.
Fd open_local_folder(const std::string& path);

/// Receives what a sandbox wrote. An entry that fails does not cost the others.
class LocalFolder {
 public:
  /// Takes only files and folders.
  explicit LocalFolder(const Fd& folder) : folder_(folder), guard_(folder) {}
  /// For a whole tree, which becomes `top` in `folder`. This also takes the links that stay within that tree.
  LocalFolder(const Fd& folder, const std::string& top) : LocalFolder(folder) { links_.emplace(folder.get(), top); }

  /// `origin` is the entry's path for messages. Throws only if `contents` cannot be read.
  void add(const tree::Entry& entry, Reader& contents, const std::string& origin);
  /// Makes the links, names what was left behind, and throws if that includes a file or a folder.
  void finish();

 private:
  bool write(const tree::Entry& entry, Reader& contents);

  const Fd& folder_;
  RepositoryGuard guard_;
  std::optional<InnerLinks> links_;
  std::map<std::string, std::string> link_origins_;
  std::vector<std::string> skipped_;
  std::vector<std::string> failures_;
  std::size_t lost_ = 0;
};

}  // namespace sandmoat::cli
