#pragma once

#include <sandmoat/streams.hpp>

#include "cli/copy/git_files.hpp"
#include "cli/copy/linked_repository.hpp"
#include "cli/copy/selection.hpp"
#include "host/prepare/build_inputs.hpp"
#include "protocol/tree/walker.hpp"

namespace sandmoat::cli {

/// A local file or folder, and its path in the sandbox as `tree::sandbox_path` spells it.
struct Input {
  std::string source;
  std::string destination;
  Selection selection;
  std::function<bool(const tree::Entry&)> leaves_out;  ///< Beside `selection`. It may be empty.

  [[nodiscard]] bool is_in_workspace() const { return !destination.starts_with('/'); }
};

/// The refs of each repository, by the path of its git folder in the sandbox.
using Repositories = std::map<std::string, Refs>;

/// The entries of an input that may leave this machine. What `--exclude` names and untracked secrets are left out,
/// and git's files lose their credentials. A link that the caller names is followed, and those within are not.
/// A work tree whose repository lies outside the input gets a copy of that repository as its `.git`.
class SelectedInput : public host::BuildContext {
 public:
  explicit SelectedInput(Input input);

  std::optional<tree::Entry> next() override;
  std::size_t read(std::span<char> buffer) override;
  /// Has `read` start the current file again.
  void rewind();

  /// Names on stderr what was kept back so far.
  void report() const;
  [[nodiscard]] const std::vector<std::string>& secrets() const override { return secrets_; }
  [[nodiscard]] const std::vector<std::string>& excluded() const { return excluded_; }
  [[nodiscard]] const Repositories& repositories() const { return repositories_; }

 private:
  [[nodiscard]] std::filesystem::path local(const std::string& path) const;
  std::optional<tree::Entry> walk();
  tree::Walker& walker() { return linked_ ? linked_->walker() : walker_; }
  bool prepare_git_pointer(tree::Entry& entry);
  bool is_secret(const tree::Entry& entry);
  void prepare_git_file(tree::Entry& entry, const std::string& git_folder);
  void supply(tree::Entry& entry, std::string contents);

  Input input_;
  std::filesystem::path real_source_;
  tree::Walker walker_;
  std::optional<LinkedRepositoryWalker> linked_;  // While it is set, the walk of the input waits.
  TrackedFiles tracked_;
  std::vector<std::string> git_folders_;  // Those that the walk is within, outermost first.
  std::optional<std::string> supplied_;   // Stands in for the contents of the current file.
  std::size_t supplied_offset_ = 0;
  std::optional<tree::Entry> lfs_filter_;  // Comes next.
  std::vector<std::string> secrets_;
  std::vector<std::string> excluded_;
  std::vector<std::string> stripped_;
  std::vector<std::string> unlinked_;  // The `.git` files whose repositories stay behind.
  Repositories repositories_;
};

/// A `host::FolderReader`, so that a build is given no more of a folder than a run is.
std::unique_ptr<host::BuildContext> read_build_context(const std::string& folder,
                                                       std::function<bool(const tree::Entry&)> leaves_out);

}  // namespace sandmoat::cli
