#include "cli/copy/linked_repository.hpp"

#include <fnmatch.h>

#include <sandmoat/text.hpp>

#include "cli/copy/git_files.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

// Only what git itself keeps in a git folder is copied, since a sandbox can make a folder of the user's look like one.
// These are globs, in which `*` also matches a slash. A folder's path is matched with a slash at its end.
// gitrepository-layout(5) says which parts the work trees of a repository share.
// clang-format off
constexpr std::array shared_parts{
    "config", "packed-refs", "shallow", "description", "objects/", "objects/[0-9a-f][0-9a-f]/*", "objects/pack/*",
    "objects/info/*", "refs/", "refs/*/*", "refs/stash", "logs/", "logs/refs/*", "info/", "info/exclude",
    "info/attributes", "info/grafts", "info/refs", "hooks/", "hooks/pre-*", "hooks/post-*", "hooks/*-msg",
    "hooks/reference-transaction", "hooks/fsmonitor-watchman", "rr-cache/*", "lfs/*"};
constexpr std::array unshared_parts{"refs/bisect/*", "refs/worktree/*", "refs/rewritten/*"};
// A submodule in `modules` is left out, because it is copied into its own work tree.
constexpr std::array own_parts{
    "HEAD", "*_HEAD", "index", "sharedindex.*", "config.worktree", "logs/HEAD", "info/sparse-checkout", "*_MSG",
    "*_EDITMSG", "MERGE_*", "AUTO_MERGE", "BISECT_*", "rebase-merge/*", "rebase-apply/*", "sequencer/*", "reftable/*"};
// clang-format on

bool matches_any_part(const std::string& path, std::span<const char* const> parts) {
  return std::ranges::any_of(parts, [&](const char* part) { return ::fnmatch(part, path.c_str(), 0) == 0; });
}

// A sandbox can add the other markers around a file of the user's that happens to be named `config`.
bool has_git_config(const fs::path& folder) {
  return git_text(folder / "config").find("repositoryformatversion") != std::string::npos;
}

// A submodule's name may have slashes, so its git folder can lie at any depth.
bool is_beneath_modules(const fs::path& folder) {
  for (fs::path above = folder.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "modules" && is_git_folder(above.parent_path())) return true;
  }
  return false;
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
    if (!is_beneath_modules(own) || !has_git_config(own)) return std::nullopt;
    const std::string named = work_tree_in_config(git_text(own / "config") + "\n" + git_text(own / "config.worktree"));
    if (named.empty() || real_path(own / named) != work_tree) return std::nullopt;
    return LinkedRepository{own, own};
  }
  // No download writes into an existing repository, so a sandbox cannot have made a folder in its `worktrees`.
  const fs::path common = real_path(own / trim(git_text(own / "commondir")));
  const bool points_back = real_path(own / trim(git_text(own / "gitdir"))) == work_tree / ".git";
  if (!points_back || own.parent_path() != common / "worktrees" || !is_git_folder(common)) return std::nullopt;
  if (!has_git_config(common)) return std::nullopt;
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
    } else if (is_wanted(*entry)) {
      return entry;
    } else if (entry->kind == tree::Kind::folder) {
      walker_->skip_folder();
    }
  }
}

fs::path LinkedRepositoryWalker::local(const std::string& path) const {
  return tree::join(walked_, tree::beneath(path, git_folder_));
}

bool LinkedRepositoryWalker::is_wanted(const tree::Entry& entry) const {
  if (entry.path == git_folder_) return true;
  const std::string path = tree::beneath(entry.path, git_folder_) + (entry.kind == tree::Kind::folder ? "/" : "");
  const bool is_shared = matches_any_part(path, shared_parts);
  if (walked_ == repository_.own) return is_shared || matches_any_part(path, own_parts);
  return is_shared && !matches_any_part(path, unshared_parts);
}

}  // namespace sandmoat::cli
