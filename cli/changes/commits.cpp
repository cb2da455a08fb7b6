#include "cli/changes/commits.hpp"

#include "cli/copy/report.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_refs_mebibytes = 64;
constexpr const char* bundle_in_git_folder = "sandmoat.bundle";

// Runs in the sandbox, in the git folder. Its stdin has the id and the name of each ref as it was copied in. It prints
// a line if a new commit refers to git LFS. `git bundle create` would drop a new branch that has no new commit, and
// makes no bundle if nothing is new, so the script writes the header of gitformat-bundle(5) itself. That also lets it
// give names to the earlier stashes, and to the detached HEADs of other work trees.
constexpr const char* bundle_script = R"sh(set -e
export GIT_DIR=. GIT_NO_REPLACE_OBJECTS=1
command -v git >/dev/null || { echo 'the sandbox has no git' >&2; exit 1; }
trap 'rm -f sandmoat.old sandmoat.all sandmoat.new sandmoat.revs sandmoat.edge' EXIT
cat >sandmoat.old
git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/tags refs/notes refs/stash >sandmoat.all
git rev-list --walk-reflogs refs/stash -- 2>/dev/null | {
  depth=0
  while read -r id && ! grep -q "^$id refs/stash" sandmoat.old; do
    [ $depth = 0 ] || echo "$id refs/stashes/$depth"
    depth=$((depth + 1))
  done
} >>sandmoat.all
for file in worktrees/*/HEAD; do
  if id=$(grep -sx '[0-9a-f]*' "$file"); then echo "$id refs/${file%/HEAD}"; fi
done >>sandmoat.all
grep -vxFf sandmoat.old sandmoat.all >sandmoat.new || [ $? = 1 ]
if head=$(git rev-parse --quiet --verify HEAD); then echo "$head HEAD" >>sandmoat.new; fi
cut -d' ' -f1 sandmoat.new >sandmoat.revs
cut -d' ' -f1 sandmoat.old | git cat-file --batch-check='^%(objectname)' | sed '/ missing$/d' >>sandmoat.revs
git rev-list --boundary --stdin <sandmoat.revs >sandmoat.edge
{
  if grep -q '^[0-9a-f]\{64\} ' sandmoat.new; then printf '# v3 git bundle\n@object-format=sha256\n'
  else echo '# v2 git bundle'; fi
  sed -n 's/^-.*/& /p' sandmoat.edge
  cat sandmoat.new
  echo
  git pack-objects --quiet --revs --thin --delta-base-offset --stdout <sandmoat.revs
} >sandmoat.bundle
if [ -d lfs ] && [ -s sandmoat.edge ]; then
  git log --stdin -1 --format=%H --no-patch --diff-filter=AM -G'^oid sha256:' <sandmoat.revs
fi
)sh";

Refs fetch_refs(const Client& client, const std::string& run, const std::string& git_folder,
                const std::stop_token& stop) {
  Refs refs;
  std::uint64_t size = 0;
  for (const char* name : {"HEAD", "packed-refs", "refs", "worktrees"}) {
    const std::string route = archive_route(tree::join(git_folder, name), false);
    fetch_tree_if_there(client, run, route, stop, [&](tree::Source& entries) {
      while (const auto entry = entries.next()) {
        if (entry->kind == tree::Kind::other) {
          throw Error(code::conflict, quote(tree::join(git_folder, entry->path)) + ": " + printable(entry->target));
        }
        if (entry->kind != tree::Kind::file || !Refs::are_in(entry->path)) continue;
        size += entry->size + entry->path.size();
        if (size > max_refs_mebibytes * MiB) throw Error(code::too_large, "its refs are larger than 64MiB");
        refs.read(entry->path, read_all(&entries, max_refs_mebibytes, entry->path));
      }
    });
    if (size == 0) break;  // Without a HEAD it is no repository.
  }
  return refs;
}

// A line for each ref of a repository that is new or has moved.
std::vector<std::string> describe_new_refs(const Client& client, const std::string& run, const std::string& git_folder,
                                           const Refs& before, const std::stop_token& stop) {
  const std::string place = ", in " + git_folder;
  Refs after;
  try {
    after = fetch_refs(client, run, git_folder, stop);
  } catch (const Error& error) {
    if (error.code() != code::conflict && error.code() != code::too_large && error.code() != code::forbidden) throw;
    return {"any that there are" + place + ", which cannot be read: " + error.what()};
  }
  if (!after.are_known()) return {"any that there are" + place + ", whose refs only git can read"};
  std::set<std::string> named_tips;
  std::vector<std::string> lines;
  for (const auto& [name, id] : before.tips()) named_tips.insert(id);
  for (const auto& [name, id] : after.tips()) {
    if (Refs::is_head(name)) continue;
    named_tips.insert(id);
    const auto old = before.tips().find(name);
    if (old != before.tips().end() && old->second == id) continue;
    lines.push_back((name.starts_with("refs/heads/") ? "the branch " + tree::beneath(name, "refs/heads") : name) +
                    place);
  }
  for (const auto& [name, id] : after.tips()) {
    if (!Refs::is_head(name) || named_tips.contains(id)) continue;
    lines.push_back("a detached HEAD, in " + tree::parent_of(tree::join(git_folder, name)));
  }
  return lines;
}

}  // namespace

Commits::Commits(const std::optional<std::string>& path, const std::vector<Input>& inputs) {
  // A folder that is no repository yet may become one inside.
  std::vector<std::string> repositories;
  for (const Input& input : inputs) {
    const std::string git_folder = tree::join(input.destination, ".git");
    std::error_code absent;
    const fs::file_type type = fs::symlink_status(fs::path(input.source) / ".git", absent).type();
    const bool is_linked = type == fs::file_type::regular && LinkedRepository::of(fs::canonical(input.source));
    if (type == fs::file_type::directory || is_linked) repositories.push_back(git_folder);
    if (type == fs::file_type::not_found && fs::is_directory(input.source) && input.is_in_workspace())
      before_.try_emplace(git_folder);
  }
  if (!path) return;
  if (repositories.empty()) {
    for (const auto& [git_folder, refs] : before_) repositories.push_back(git_folder);
  }
  if (repositories.size() != 1) {
    throw Error(code::invalid,
                "`--bundle` is about one repository, so `--in` must give exactly one folder that is the top "
                "of one, or in which the run makes one");
  }
  git_folder_ = repositories.front();
  before_.try_emplace(git_folder_);
  bundle_.emplace(*path);
}

void Commits::note(const Repositories& sent) {
  for (const auto& [git_folder, refs] : sent) {
    // The folder of a linked work tree is part of the repository above it, which has come before it.
    const std::string owner = tree::parent_of(tree::parent_of(git_folder));
    const std::string head = tree::beneath(tree::join(git_folder, "HEAD"), owner);
    if (!sent.contains(owner) || !Refs::is_head(head)) {
      before_[git_folder] = refs;
    } else if (refs.tips().contains("HEAD")) {
      before_[owner].read(head, refs.tips().at("HEAD"));
    }
  }
}

void Commits::collect(const Client& client, const std::string& run, bool files_returned, const std::stop_token& stop) {
  std::vector<std::string> bundled;
  std::vector<std::string> left;
  for (const auto& [git_folder, refs] : before_) {
    std::ranges::move(describe_new_refs(client, run, git_folder, refs, stop),
                      std::back_inserter(bundle_ && git_folder == git_folder_ ? bundled : left));
  }
  if (!bundle_) {
    say_paths("commits or branches were made inside, and not returned; --bundle FILE receives them:", left);
    return;
  }
  bool uses_lfs = false;
  try {
    uses_lfs = save_bundle(client, run, *bundle_, stop);
  } catch (const Error& error) {
    throw_if_stopped(stop);
    say_paths("not returned:", bundled);
    if (!bundled.empty()) throw Error(error.code(), std::string("cannot make the bundle: ") + error.what());
    // Nothing is lost, but a bundle that an earlier run left at this path must not be taken for this run's.
    StringReader nothing("");
    bundle_->save(nothing, stop);
  }
  say(listed(bundled.empty() ? "the bundle has no new commit" : "the bundle has", bundled));
  if (!left.empty()) throw Error(code::conflict, listed("the bundle lacks what was made in other repositories:", left));
  if (!uses_lfs) return;
  const std::string lack = "the bundle's commits have only pointers for the files in git LFS";
  if (!files_returned) throw Error(code::conflict, lack + "; --patch or --changes receives their contents");
  say(lack + "; the changes have their latest contents");
}

bool Commits::save_bundle(const Client& client, const std::string& run, ResultFile& bundle,
                          const std::stop_token& stop) {
  std::string old_refs;
  for (const auto& [name, id] : before_.at(git_folder_).tips()) {
    old_refs.append(id).append(" ").append(name.starts_with("worktrees/") ? "refs/" + tree::parent_of(name) : name);
    old_refs.append("\n");
  }
  const Json request{
      {"argv", {"sh", "-c", bundle_script}}, {"cwd", git_folder_}, {"stdin", old_refs}, {"timeout", 600}};
  const Json result = client.call("POST", run_path(run) + "/exec", request, stop);
  if (result.at("exit_code") != 0) {
    const std::string cause =
        result.at("timed_out") == true ? "git took too long" : result.at("stderr").get<std::string>();
    throw Error(code::conflict, printable(trim(cause).substr(0, KiB)));
  }
  const std::string route = archive_route(tree::join(git_folder_, bundle_in_git_folder), false);
  fetch_tree(client, run, route, stop, [&](tree::Source& entries) {
    const auto entry = entries.next();
    if (!entry || entry->kind != tree::Kind::file) throw Error(code::conflict, "the sandbox gave no file");
    bundle.save(entries, stop);
  });
  return result.at("stdout") != "";
}

void Commits::close() const {
  if (bundle_) bundle_->report_if_unsaved();
}

}  // namespace sandmoat::cli
