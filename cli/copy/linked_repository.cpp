#include "cli/copy/linked_repository.hpp"

#include <sandmoat/text.hpp>

#include "cli/copy/git_files.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

// gitrepository-layout(5) says which parts the work trees of a repository share.
constexpr std::array shared_parts{"objects", "refs",    "packed-refs", "config",   "hooks",  "info", "logs",
                                  "remotes", "shallow", "branches",    "rr-cache", "common", "lfs",  "description"};
constexpr std::array unshared_parts{"logs/HEAD", "refs/bisect", "refs/worktree", "refs/rewritten",
                                    "info/sparse-checkout"};
// These tie a git folder to other places. A submodule in `modules` is copied into its own work tree.
constexpr std::array ties{"commondir", "gitdir", "locked", "worktrees", "modules"};

bool is_within_any(const std::string& path, std::span<const char* const> parts) {
  return std::ranges::any_of(parts, [&](const char* part) { return tree::within(path, part); });
}

// Empty if there is nothing at `path`.
fs::path real_path(const fs::path& path) {
  std::error_code absent;
  return fs::canonical(path, absent);
}

std::unique_ptr<tree::Walker> walk_git_folder(const fs::path& folder, const std::string& prefix) {
  Fd opened(checked(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), folder.native()));
  return std::make_unique<tree::Walker>(tree::Place{std::move(opened), "."}, prefix);
}

}  // namespace

std::optional<LinkedRepository> LinkedRepository::of(const fs::path& work_tree) {
  std::error_code absent;
  if (!fs::is_regular_file(fs::symlink_status(work_tree / ".git", absent))) return std::nullopt;
  const fs::path own = real_path(git_folder_of(work_tree));
  if (own.empty() || !is_git_folder(own)) return std::nullopt;
  if (!fs::exists(own / "commondir", absent)) {
    const std::string named = work_tree_in_config(git_text(own / "config") + "\n" + git_text(own / "config.worktree"));
    if (named.empty() || real_path(own / named) != work_tree) return std::nullopt;
    return LinkedRepository{own, own};
  }
  // Only the repository itself can have made a folder in its `worktrees`.
  const fs::path common = real_path(own / trim(git_text(own / "commondir")));
  const bool points_back = real_path(own / trim(git_text(own / "gitdir"))) == work_tree / ".git";
  if (!points_back || own.parent_path() != common / "worktrees" || !is_git_folder(common)) return std::nullopt;
  // Each work tree has a reftable of its own, and only git can join two of them.
  if (fs::exists(common / "reftable", absent)) return std::nullopt;
  return LinkedRepository{own, common};
}

LinkedRepositoryWalker::LinkedRepositoryWalker(LinkedRepository repository, std::string git_folder)
    : repository_(std::move(repository)),
      git_folder_(std::move(git_folder)),
      walked_(repository_.common),
      walker_(walk_git_folder(walked_, git_folder_)) {}

std::optional<tree::Entry> LinkedRepositoryWalker::next() {
  while (true) {
    auto entry = walker_->next();
    if (!entry && walked_ == repository_.own) return std::nullopt;
    if (!entry) {
      walked_ = repository_.own;
      walker_ = walk_git_folder(walked_, git_folder_);
    } else if (is_wanted(tree::beneath(entry->path, git_folder_))) {
      return entry;
    } else if (entry->kind == tree::Kind::folder) {
      walker_->skip_folder();
    }
  }
}

fs::path LinkedRepositoryWalker::local(const std::string& path) const {
  return tree::join(walked_, tree::beneath(path, git_folder_));
}

bool LinkedRepositoryWalker::is_wanted(const std::string& path) const {
  if (walked_ == repository_.own) return !is_within_any(path, ties);
  return path.empty() || (is_within_any(path, shared_parts) && !is_within_any(path, unshared_parts));
}

}  // namespace sandmoat::cli
