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
  while (auto entry = walker_.next()) {
    const std::string& path = entry->path;
    while (!git_folders_.empty() && !tree::within(path, git_folders_.back())) git_folders_.pop_back();
    if (input_.selection.excludes(path, input_.destination)) {
      if (entry->kind == tree::Kind::folder) walker_.skip_folder();
      excluded_.push_back(path);
      continue;
    }
    if (is_secret(*entry)) {
      secrets_.push_back(path);
      continue;
    }
    if (entry->kind == tree::Kind::folder && (is_dot_git(local(path).filename()) || is_git_folder(local(path)))) {
      git_folders_.push_back(path);
    } else if (entry->kind == tree::Kind::file && !git_folders_.empty()) {
      prepare_git_file(*entry, git_folders_.back());
    }
    return entry;
  }
  return std::nullopt;
}

std::size_t SelectedInput::read(std::span<char> buffer) {
  if (!supplied_) return walker_.read(buffer);
  const std::size_t size = supplied_->copy(buffer.data(), buffer.size(), supplied_offset_);
  supplied_offset_ += size;
  return size;
}

void SelectedInput::rewind() {
  supplied_offset_ = 0;
  walker_.rewind();
}

void SelectedInput::report() const {
  say_paths("left out as possible secrets; --include passes them:", secrets_);
  say_paths("copied without git's credentials; --include passes them as they are:", stripped_);
}

fs::path SelectedInput::local(const std::string& path) const {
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
  std::string text = read_all(&walker_, max_git_text_mebibytes, local(entry.path));
  if (Refs::are_in(name)) {
    repositories_[git_folder].read(name, text);
  } else if (!input_.selection.includes(entry.path, input_.destination) && text.find('\0') == std::string::npos) {
    // The configuration may include a file of any name.
    const bool is_config = name.starts_with("config") || trim(text).starts_with('[');
    std::string cleaned = is_config ? without_config_credentials(text) : without_url_credentials(text);
    if (cleaned != text) stripped_.push_back(entry.path);
    text = std::move(cleaned);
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

}  // namespace sandmoat::cli
