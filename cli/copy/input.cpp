#include "cli/copy/input.hpp"

#include "cli/copy/lfs.hpp"
#include "cli/copy/report.hpp"
#include "cli/text.hpp"

namespace sandmoat::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_git_text_mebibytes = 256;

// Git notes the URLs that it was given in its configuration, in FETCH_HEAD, in merge messages and in its logs.
bool may_hold_urls(const std::string& path) {
  if (path.find('/') == std::string::npos) return path != "index" && !path.starts_with("sharedindex.");
  return std::ranges::any_of(std::array{"logs", "remotes", "branches", "lfs/logs"},
                             [&](const char* folder) { return tree::within(path, folder); });
}

tree::Place place_of(const fs::path& real) {
  return {Fd(checked(::open(real.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), real.native())),
          real.has_filename() ? real.filename() : "."};
}

}  // namespace

SelectedInput::SelectedInput(Input input)
    : input_(std::move(input)),
      real_source_(fs::canonical(input_.source)),
      walker_(place_of(real_source_), input_.destination) {}

std::optional<tree::Entry> SelectedInput::next() {
  supplied_.reset();
  if (auto filter = std::exchange(lfs_filter_, std::nullopt)) {
    supply(*filter, std::string(lfs_filter_script));
    return filter;
  }
  while (auto entry = walk()) {
    const std::string& path = entry->path;
    while (!git_folders_.empty() && !tree::within(path, git_folders_.back())) git_folders_.pop_back();
    if (input_.selection.excludes(path, input_.destination) || (input_.leaves_out && input_.leaves_out(*entry))) {
      if (entry->kind == tree::Kind::folder) walker().skip_folder();
      excluded_.push_back(path);
      continue;
    }
    if (is_secret(*entry)) {
      secrets_.push_back(path);
      continue;
    }
    const bool named_git = is_dot_git(tree::name_of(path)) || is_dot_git(local(path).filename());
    if (named_git && entry->kind == tree::Kind::file && !prepare_git_pointer(*entry)) continue;
    if (entry->kind == tree::Kind::folder && (named_git || is_git_folder(local(path)))) {
      git_folders_.push_back(path);
    } else if (entry->kind == tree::Kind::file && !git_folders_.empty()) {
      prepare_git_file(*entry, git_folders_.back());
    }
    return entry;
  }
  return std::nullopt;
}

std::size_t SelectedInput::read(std::span<char> buffer) {
  if (!supplied_) return walker().read(buffer);
  const std::size_t size = supplied_->copy(buffer.data(), buffer.size(), supplied_offset_);
  supplied_offset_ += size;
  return size;
}

void SelectedInput::rewind() {
  supplied_offset_ = 0;
  walker().rewind();
}

void SelectedInput::report() const {
  say_paths("left out as possible secrets; --include passes them:", secrets_);
  say_paths("copied without git's credentials; --include passes them as they are:", stripped_);
  say_paths("copied without their repositories, which do not name them as work trees or are in a reftable:", unlinked_);
}

std::optional<tree::Entry> SelectedInput::walk() {
  if (auto entry = linked_ ? linked_->next() : std::nullopt) return entry;
  linked_.reset();
  return walker_.next();
}

// Returns false if the `.git` file gives way to a copy of the repository, whose entries then come next.
bool SelectedInput::prepare_git_pointer(tree::Entry& entry) {
  if (entry.path == input_.destination || !git_folders_.empty()) return true;
  const fs::path work_tree = local(entry.path).parent_path();
  std::error_code absent;
  const fs::path target = fs::canonical(git_folder_of(work_tree), absent);
  if (tree::within(target.native(), real_source_.native()) && is_git_folder(target)) {
    // The repository is copied too, but a linked work tree names it by its path on this machine.
    supply(entry, "gitdir: " + target.lexically_relative(work_tree).native() + "\n");
  } else if (auto repository = LinkedRepository::of(work_tree)) {
    linked_.emplace(std::move(*repository), entry.path);
    return false;
  } else {
    unlinked_.push_back(entry.path);
  }
  return true;
}

fs::path SelectedInput::local(const std::string& path) const {
  if (linked_) return linked_->local(path);
  return tree::join(real_source_, tree::beneath(path, input_.destination));
}

bool SelectedInput::is_secret(const tree::Entry& entry) {
  if (entry.kind != tree::Kind::file && !tree::is_unreadable(entry)) return false;
  // A branch may have any name.
  if (!git_folders_.empty() && tree::parent_of(entry.path) != git_folders_.back()) return false;
  const fs::path file = local(entry.path);
  return looks_secret(tree::beneath(entry.path, input_.destination), file) &&
         !input_.selection.includes(entry.path, input_.destination) && !tracked_.contains(file);
}

void SelectedInput::prepare_git_file(tree::Entry& entry, const std::string& git_folder) {
  const std::string name = tree::beneath(entry.path, git_folder);
  if (!may_hold_urls(name) && !Refs::are_in(name)) return;
  std::string text = read_all(&walker(), max_git_text_mebibytes, local(entry.path));
  if (Refs::are_in(name)) {
    repositories_[git_folder].read(name, text);
  } else if (!input_.selection.includes(entry.path, input_.destination) && text.find('\0') == std::string::npos) {
    // The configuration may include a file of any name.
    const bool is_config = name.starts_with("config") || trim(text).starts_with('[');
    std::string cleaned = is_config ? without_config_credentials(text) : without_url_credentials(text);
    if (cleaned != text) stripped_.push_back(entry.path);
    text = std::move(cleaned);
  }
  if (linked_ && (name == "config" || name == "config.worktree")) text = without_work_tree_settings(text);
  // Git forgets a linked work tree that is not where this file says.
  if (name == "gitdir" && text.starts_with('/') && tree::within(trim(text), real_source_.native())) {
    const std::string pointer = tree::join(input_.destination, tree::beneath(std::string(trim(text)), real_source_));
    text = (fs::path("/workspace") / pointer).native() + "\n";
  }
  if (std::error_code absent;
      name == "config" && !sets_up_lfs(text) && fs::is_directory(local(git_folder) / "lfs", absent)) {
    text += lfs_filter_config;
    lfs_filter_ = tree::Entry{.path = tree::join(git_folder, lfs_filter_name), .modified = entry.modified};
  }
  supply(entry, std::move(text));
}

void SelectedInput::supply(tree::Entry& entry, std::string contents) {
  entry.size = contents.size();
  supplied_ = std::move(contents);
  supplied_offset_ = 0;
}

std::unique_ptr<host::BuildContext> read_build_context(const std::string& folder,
                                                       std::function<bool(const tree::Entry&)> leaves_out) {
  return std::make_unique<SelectedInput>(Input{.source = folder, .leaves_out = std::move(leaves_out)});
}

}  // namespace sandmoat::cli
