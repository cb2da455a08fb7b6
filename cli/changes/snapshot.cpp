#include "cli/changes/snapshot.hpp"

#include <sandmoat/streams.hpp>

#include "cli/copy/git_files.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

Fd make_empty_folder(const fs::path& folder) {
  fs::remove_all(folder);
  fs::create_directory(folder);
  return Fd(checked(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), folder.native()));
}

// A copied file, in pieces whose bounds depend only on its size.
class Pieces {
 public:
  explicit Pieces(fs::path path)
      : path_(std::move(path)),
        file_(checked(::open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC), path_.native())) {}

  // Empty at the end.
  std::string_view next() {
    const auto size = checked(::read(file_.get(), buffer_.data(), buffer_.size()), path_.native());
    return {buffer_.data(), static_cast<std::size_t>(size)};
  }

 private:
  fs::path path_;
  Fd file_;
  std::array<char, 16 * KiB> buffer_{};
};

}  // namespace

Snapshot::Snapshot(fs::path folder) : folder_(std::move(folder)), writer_(make_empty_folder(folder_)) {}

void Snapshot::add(const tree::Entry& entry, Reader& contents) {
  if (std::ranges::any_of(tree::split(entry.path), is_dot_git)) {
    add_git_entry(entry, contents);
    return;
  }
  entries_[entry.path] = entry;
  if (entry.kind != tree::Kind::other) writer_.add(entry, contents);
}

void Snapshot::add_git_entry(const tree::Entry& entry, Reader& contents) {
  const std::string name = tree::name_of(entry.path);
  const std::string folder = tree::parent_of(entry.path);
  if (is_dot_git(name)) work_trees_.insert(folder);
  const bool is_index = name == "index" || name.starts_with("sharedindex.");
  if (!keeps_indexes_ || entry.kind != tree::Kind::file || (!is_index && name != ".git")) return;
  if (is_index) {
    std::string& index = indexes_[folder][name];
    if (index_bytes_ - index.size() + entry.size > max_index_mebibytes * MiB) {
      throw Error(code::too_large, "git's indexes in the sandbox are larger than 256MiB together");
    }
    std::string bytes = read_all(&contents, max_index_mebibytes, entry.path);
    index_bytes_ += bytes.size() - index.size();
    index = std::move(bytes);
  } else if (entry.size < tree::max_path) {
    const fs::path target = "/workspace" / fs::path(folder) / git_file_target(read_all(&contents, 1, entry.path));
    git_folders_[folder] = target.lexically_normal().lexically_relative("/workspace");
  }
}

const tree::Entry* Snapshot::content_at(const std::string& path) const {
  const auto found = entries_.find(path);
  if (found == entries_.end()) return nullptr;
  const tree::Entry& entry = found->second;
  return entry.kind == tree::Kind::file || entry.kind == tree::Kind::link ? &entry : nullptr;
}

bool Snapshot::is_empty_folder(const std::string& path) const {
  if (path.empty() || entries_.at(path).kind != tree::Kind::folder) return false;
  const auto first_beneath = entries_.lower_bound(path + "/");
  return first_beneath == entries_.end() || !tree::within(first_beneath->first, path);
}

std::size_t Snapshot::fingerprint(const std::string& path) const {
  Pieces pieces(local(path));
  std::size_t hash = 0;
  for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
    hash = (hash * 31) + std::hash<std::string_view>()(piece);
  }
  return hash;
}

bool Snapshot::same_in(const Snapshot& other, const std::string& path) const {
  const tree::Entry& ours = entries_.at(path);
  const tree::Entry& theirs = other.entries_.at(path);
  if (ours.kind != theirs.kind) return false;
  if (ours.kind == tree::Kind::link) return ours.target == theirs.target;
  if (ours.size != theirs.size || (ours.mode & 0100U) != (theirs.mode & 0100U)) return false;
  Pieces left(local(path));
  Pieces right(other.local(path));
  for (auto piece = left.next(); !piece.empty(); piece = left.next()) {
    if (piece != right.next()) return false;
  }
  return true;
}

std::optional<std::set<std::string>> Snapshot::tracked_in(const std::string& work_tree) const {
  const auto elsewhere = git_folders_.find(work_tree);
  const std::string git_folder = elsewhere == git_folders_.end() ? tree::join(work_tree, ".git") : elsewhere->second;
  std::set<std::string> tracked;
  const auto take = [&](const std::string& name) {
    if (std::string path = tree::join(work_tree, name); content_at(path) != nullptr) tracked.insert(std::move(path));
  };
  if (!indexes_.contains(git_folder)) return tracked;
  for (const auto& [name, index] : indexes_.at(git_folder)) {
    if (!for_each_tracked(index, take)) return std::nullopt;
  }
  return tracked;
}

}  // namespace sandmoat::cli
