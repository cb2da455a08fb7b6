#include "cli/copy/repository_guard.hpp"

#include "cli/copy/report.hpp"
#include "protocol/tree/entry.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

bool name_is_taken(const fs::path& path) {
  std::error_code absent;
  return fs::symlink_status(path, absent).type() != fs::file_type::not_found;
}

Error belongs_to_git(const std::string& path) {
  return {code::forbidden, quote(path) + " is, or would become, the .git of a repository on this machine, and " +
                               "nothing is written there"};
}

}  // namespace

void require_outside_git(const std::string& path) {
  // Each name is resolved by itself, because `..` may follow a folder that is still to be made.
  std::error_code ignored;
  const fs::path absolute = fs::absolute(path, ignored);
  fs::path walked;
  for (const fs::path& name : absolute) walked = fs::weakly_canonical(walked / name, ignored);
  for (; walked.has_relative_path(); walked = walked.parent_path()) {
    if (is_dot_git(walked.filename()) || is_git_folder(walked)) throw belongs_to_git(walked);
  }
}

RepositoryGuard::RepositoryGuard(const Fd& folder)
    : root_(fs::read_symlink("/proc/self/fd/" + std::to_string(folder.get()))) {
  require_outside_git(root_);
}

RepositoryGuard::~RepositoryGuard() {
  std::error_code ignored;
  for (const std::string& path : new_repositories_) fs::remove_all(root_ / path, ignored);
}

void RepositoryGuard::check(const std::string& path) {
  std::string walked;
  for (const std::string& name : tree::split(path)) {
    walked = tree::join(walked, name);
    const auto [verdict, is_new] = verdicts_.try_emplace(walked);
    if (is_new) verdict->second = allows(walked);
    if (!verdict->second) throw belongs_to_git(walked);
  }
}

void RepositoryGuard::finish() {
  say_paths("the sandbox wrote these repositories; read their config and hooks before you run git there:",
            std::exchange(new_repositories_, {}));
}

bool RepositoryGuard::allows(const std::string& path) {
  const fs::path local = root_ / path;
  const fs::path folder = local.parent_path();
  // With a file named HEAD, git can take any folder for a repository's data.
  if (local.filename() == "HEAD" && !name_is_taken(local) && tracked_.contains(folder)) return false;
  if (!is_dot_git(local.filename())) return !is_git_folder(local);
  if (name_is_taken(local) || name_is_taken(folder / ".git") || tracked_.contains(folder)) return false;
  // Nothing is written through a link, so nothing may be removed through one later.
  if (std::error_code absent; fs::weakly_canonical(folder, absent) == folder) new_repositories_.push_back(path);
  return true;
}

}  // namespace sandmoat::cli
