#include "cli/changes/patch.hpp"

#include <fstream>

#include <sandmoat/digest.hpp>

#include "cli/copy/lfs.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

// Leaves a file alone that is empty or a pointer already, as git-lfs does.
void replace_with_lfs_pointer(const fs::path& path) {
  const std::uintmax_t size = fs::file_size(path);
  if (size == 0 || (size < KiB && read_file(path, KiB).value_or("").starts_with(lfs_pointer_start))) return;
  const Fd file(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path.native()));
  FdReader contents(file.get(), path);
  write_scratch_file(path, std::string(lfs_pointer_start) + "oid sha256:" + sha256_hex_of(contents) + "\nsize " +
                               std::to_string(size) + "\n");
}

std::string config_of(const PatchTarget& target) {
  // A linked work tree names the folder that has the configuration.
  const fs::path git_folder = git_folder_of(target.work_tree);
  return git_text(git_folder / trim(git_text(git_folder / "commondir")) / "config");
}

bool uses_lfs(const PatchTarget& target, const Scratch& scratch) {
  return scratch.user_has_set("filter.lfs.clean") || sets_up_lfs(config_of(target));
}

// `git apply` passes a file through its clean filter before it compares it with the patch, so for git LFS the patch
// must start from the pointer. It ends with the real contents, which the smudge filter lets through.
void start_from_lfs_pointers(const Versions& versions, const std::vector<std::string>& paths, const PatchTarget& target,
                             const Scratch& scratch) {
  Scratch::Call call{.arguments = {"check-attr", "--stdin", "-z", "filter"}, .work_tree = target.work_tree};
  for (const std::string& path : paths) call.paths.push_back(tree::join(target.folder, path));
  const std::vector<std::string> answers = scratch.git_list(std::move(call));  // A path, the attribute, and its value.
  std::vector<std::string> filtered;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::string path = tree::join(versions.root, paths[i]);
    const bool is_file = versions.before.entries().at(path).kind == tree::Kind::file;
    if (is_file && answers.at((3 * i) + 2) == "lfs") filtered.push_back(path);
  }
  if (filtered.empty() || !uses_lfs(target, scratch)) return;
  for (const std::string& path : filtered) replace_with_lfs_pointer(versions.before.local(path));
}

// Stores files in an index of their own, and returns those that git refused.
std::vector<std::string> stage(const Scratch& scratch, const std::string& index, const fs::path& folder,
                               const std::vector<std::string>& paths) {
  fs::remove(scratch.folder() / "git" / index);
  scratch.git({{"update-index", "--add", "-z", "--stdin"}, folder, paths, index});
  std::vector<std::string> refused;
  std::ranges::set_difference(paths, scratch.git_list({{"ls-files", "-z"}, folder, {}, index}),
                              std::back_inserter(refused));
  return refused;
}

std::string tree_of(const Scratch& scratch, const std::string& index) {
  return std::string(trim(read_file(scratch.git({{"write-tree"}, scratch.folder(), {}, index}), KiB).value_or("")));
}

// The folders that `git apply` cannot replace with a file, because they hold something that no patch can delete.
std::set<std::string> lasting_folders(const Versions& versions) {
  std::set<std::string> lasting;
  const auto add_from = [&](std::string folder) {
    while (lasting.insert(folder).second && !folder.empty()) folder = tree::parent_of(folder);
  };
  for (const std::string& path : versions.withheld) add_from(tree::parent_of(path));
  for (const std::string& work_tree : versions.before.work_trees()) add_from(work_tree);
  for (const auto& [path, entry] : versions.before.entries()) {
    if (versions.before.is_empty_folder(path)) add_from(tree::parent_of(path));
  }
  return lasting;
}

// `git apply` looks for a new file before it removes a link that is in the way, and gives up if that link is a loop.
bool lies_beyond_a_loop(const Snapshot& before, const std::string& path) {
  std::error_code failure;
  return !fs::exists(fs::symlink_status(before.local(path), failure)) &&
         failure == std::errc::too_many_symbolic_link_levels;
}

// Git's output, with one repair. Before version 2.45, `git apply` cannot read a header in which a folder's name ends
// in a space, unless the paths are in quotes.
class PatchText : public PieceReader {
 public:
  explicit PatchText(const fs::path& path) : file_(path, std::ios::binary) {}

 protected:
  std::string next_piece() override {
    std::string piece;
    for (std::string line; piece.size() < 64 * KiB && std::getline(file_, line); piece += line + "\n") {
      constexpr std::string_view header = "diff --git ";
      if (!line.starts_with("diff --git a/") || line.find(" /") == std::string::npos) continue;
      const std::size_t length = (line.size() - header.size()) / 2;  // Nothing is renamed, so both are as long.
      line = std::string(header) + '"' + line.substr(header.size(), length) + "\" \"" +
             line.substr(line.size() - length) + '"';
    }
    if (!file_ && !file_.eof()) throw Error(code::conflict, "cannot read the patch from the temporary folder");
    return piece;
  }

 private:
  std::ifstream file_;
};

}  // namespace

std::optional<PatchTarget> find_patch_target(const std::vector<Input>& inputs, const std::string& root) {
  std::set<fs::path> folders;
  for (const Input& input : inputs) {
    std::string source = fs::canonical(input.source);
    const std::string place = tree::beneath(input.destination, root);
    if (!place.empty() && !source.ends_with("/" + place)) return std::nullopt;
    if (!place.empty()) source.resize(std::max<std::size_t>(source.size() - place.size() - 1, 1));
    folders.insert(source);
  }
  const auto work_tree = folders.size() == 1 ? work_tree_of(*folders.begin()) : std::nullopt;
  if (!work_tree) return std::nullopt;
  return PatchTarget{*work_tree, tree::normalize(folders.begin()->lexically_relative(*work_tree).native())};
}

bool uses_sha256(const PatchTarget& target) {
  return lower(config_of(target)).find("objectformat = sha256") != std::string::npos;
}

Patch make_patch(const Versions& versions, const std::map<std::string, char>& changes,
                 const std::optional<PatchTarget>& target, const Scratch& scratch) {
  Patch patch;
  const std::set<std::string> lasting = lasting_folders(versions);
  std::vector<std::string> old_paths;
  std::vector<std::string> new_paths;
  for (const auto& [path, letter] : changes) {
    if (letter == 'A' && (lasting.contains(path) || lies_beyond_a_loop(versions.before, path))) {
      patch.losses.push_back(versions.shown(path) + ": a patch cannot remove what is in its way");
      continue;
    }
    if (letter != 'A') old_paths.push_back(versions.shown(path));
    if (letter != 'D') new_paths.push_back(versions.shown(path));
  }
  if (target && !old_paths.empty()) start_from_lfs_pointers(versions, old_paths, *target, scratch);

  // A file whose new version git refuses must not look deleted.
  std::vector<std::string> refused = stage(scratch, "after", versions.after.local(versions.root), new_paths);
  std::erase_if(old_paths, [&](const std::string& path) { return std::ranges::binary_search(refused, path); });
  std::ranges::move(stage(scratch, "before", versions.before.local(versions.root), old_paths),
                    std::back_inserter(refused));
  for (const std::string& path : refused) patch.losses.push_back(path + ": git takes no such name in a patch");

  // In a repository, `git apply` reads paths from its top, and skips without a word those outside the current folder.
  const std::string prefix = target && !target->folder.empty() ? target->folder + "/" : "";
  const std::string before = tree_of(scratch, "before");
  const std::string after = tree_of(scratch, "after");
  const fs::path text =
      scratch.git({.arguments = {"diff-tree", "--patch", "--binary", "--no-renames", "--src-prefix=a/" + prefix,
                                 "--dst-prefix=b/" + prefix, before, after},
                   .work_tree = scratch.folder()});
  patch.text = std::make_unique<PatchText>(text);
  return patch;
}

}  // namespace sandmoat::cli
