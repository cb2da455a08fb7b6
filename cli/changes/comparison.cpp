#include "cli/changes/comparison.hpp"

#include <sys/stat.h>

#include "cli/copy/report.hpp"

namespace sandmoat::cli {
namespace {

// Whether `test` holds for a path or for a folder above it, up to the workspace.
template <class Test>
bool here_or_above(std::string path, const Test& test) {
  while (!test(path)) {
    if (path.empty()) return false;
    path = tree::parent_of(path);
  }
  return true;
}

}  // namespace

Comparison::Comparison(const Versions& versions, const Scratch& scratch, const std::stop_token& stop)
    : versions_(versions) {
  const Snapshot& after = versions.after;
  std::filesystem::create_directories(after.local(versions.root));
  for (const std::string& path : scratch.git_list({.arguments = {"ls-files", "--others", "--exclude-standard", "-z"},
                                                   .work_tree = after.local(versions.root)})) {
    unignored_.insert(tree::join(versions.root, path));
  }
  for (const auto& [path, entry] : after.entries()) {
    if (is_generated_marker(tree::name_of(path))) marked_folders_.insert(tree::parent_of(path));
  }
  find_tracked();
  find_deletions();
  for (const auto& [path, entry] : after.entries()) {
    throw_if_stopped(stop);
    if (after.content_at(path) == nullptr) {
      judge_without_content(entry);
    } else if (versions.before.content_at(path) == nullptr) {
      judge_new(entry);
    } else {
      compare_existing(entry);
    }
  }
  if (versions.copied_at) set_local_edits_apart(*versions.copied_at);
}

// A file that only the caller has changed differs too, and a patch with that difference would undo their edit.
void Comparison::set_local_edits_apart(Time copied_at) {
  const auto copied_second = std::chrono::floor<std::chrono::seconds>(copied_at).time_since_epoch().count();
  std::erase_if(changes_, [&](const auto& change) {
    const Input& input = input_of(change.first);
    const std::string shown = versions_.shown(change.first);
    const tree::Entry* theirs = versions_.after.content_at(change.first);
    const bool run_wrote_it = theirs != nullptr && std::cmp_greater_equal(theirs->modified, copied_second);
    struct stat local{};
    if (::lstat(tree::join(input.source, tree::beneath(change.first, input.destination)).c_str(), &local) < 0) {
      if (!run_wrote_it) maybe_deleted_here_.push_back(shown);
      return false;
    }
    if (Time(Duration(local.st_ctim.tv_sec * 1000 + local.st_ctim.tv_nsec / 1'000'000)) <= copied_at) return false;
    if (!run_wrote_it) {
      edited_here_.push_back(shown);
    } else if (std::cmp_greater(local.st_ctim.tv_sec, theirs->modified)) {
      losses_.push_back(shown + ": the run changed it, but it was changed here later; `cp` fetches the run's version");
    } else {
      edited_on_both_sides_.push_back(shown);
      return false;
    }
    return true;
  });
}

// Only the inputs' own repositories count. One that the run cloned, such as a dependency, tracks all of its files.
void Comparison::find_tracked() {
  for (const std::string& work_tree : versions_.after.work_trees()) {
    const std::string git_folder = versions_.shown(tree::join(work_tree, ".git"));
    const auto entry = versions_.after.entries().find(work_tree);
    if (versions_.before.work_trees().contains(work_tree) || input_of(work_tree).destination == work_tree) {
      auto tracked = versions_.after.tracked_in(work_tree);
      if (tracked) tracked_.merge(*tracked);
      if (!tracked) not_representable_.push_back(git_folder + ": its index is damaged, so nothing counts as tracked");
    } else if (entry != versions_.after.entries().end() && omission_of(entry->second) == Omission::none) {
      not_representable_.push_back(git_folder + ": a new repository's history");
    }
  }
}

void Comparison::find_deletions() {
  const auto& after = versions_.after.entries();
  const auto is_unknown = [&](const std::string& path) {
    return after.contains(path) && (tree::is_unreadable(after.at(path)) || tree::is_mount(after.at(path)));
  };
  for (const auto& [path, entry] : versions_.before.entries()) {
    if (versions_.before.content_at(path) == nullptr || versions_.after.content_at(path) != nullptr) continue;
    if (here_or_above(path, is_unknown)) continue;
    changes_[path] = 'D';
    if (generated_top(path)) continue;
    deleted_names_.insert(tree::name_of(path));
    if (entry.size > 0) deleted_fingerprints_[entry.size].insert(versions_.before.fingerprint(path));
  }
}

void Comparison::compare_existing(const tree::Entry& entry) {
  const std::string& path = entry.path;
  const tree::Entry& old = versions_.before.entries().at(path);
  if (!versions_.before.same_in(versions_.after, path)) {
    const bool refreshed_cache = std::ranges::any_of(tree::split(versions_.shown(path)), is_cache_name) &&
                                 omission_of(entry) == Omission::generated;
    if (refreshed_cache) {
      leave_out(path, Omission::generated);
      return;
    }
    changes_[path] = old.kind == entry.kind ? 'M' : 'T';
  }
  const bool files = old.kind == tree::Kind::file && entry.kind == tree::Kind::file;
  if (files && ((tree::written_mode(old.mode) ^ entry.mode) & 0666U) != 0) {
    not_representable_.push_back(versions_.shown(path) + ": its new permissions, beyond the executable bit");
  }
}

void Comparison::judge_new(const tree::Entry& entry) {
  const Omission why = omission_of(entry);
  const bool by_default = why == Omission::generated || why == Omission::ignored;
  if (why == Omission::none || (by_default && holds_deleted_content(entry))) {
    changes_[entry.path] = 'A';
    return;
  }
  leave_out(entry.path, why);
  if (deleted_names_.contains(tree::name_of(entry.path))) maybe_moved_.push_back(versions_.shown(entry.path));
}

void Comparison::judge_without_content(const tree::Entry& entry) {
  if (tree::is_mount(entry)) return;
  const std::string shown = entry.path == versions_.root ? "." : versions_.shown(entry.path);
  const bool is_new = !versions_.before.entries().contains(entry.path);
  if (entry.kind == tree::Kind::folder) {
    const bool was_folder = !is_new && versions_.before.content_at(entry.path) == nullptr;
    if (versions_.after.is_empty_folder(entry.path) && !was_folder && omission_of(entry) == Omission::none) {
      not_representable_.push_back(shown + ": an empty folder");
    }
  } else if (const Omission why = omission_of(entry); is_new && why != Omission::none) {
    leave_out(entry.path, why);
  } else if (tree::is_unreadable(entry)) {
    losses_.push_back(shown + ": " + entry.target);
  } else {
    not_representable_.push_back(shown + ": " + entry.target);
  }
}

Comparison::Omission Comparison::omission_of(const tree::Entry& entry) const {
  const std::string& path = entry.path;
  const Input& input = input_of(path);
  if (input.selection.excludes(path, input.destination)) return Omission::excluded;
  // A patch that made such a file would not apply, and a copy would replace the caller's own.
  if (here_or_above(path, [&](const std::string& above) { return versions_.withheld.contains(above); })) {
    return Omission::withheld;
  }
  if (tracked_.contains(path) || input.selection.includes(path, input.destination)) return Omission::none;
  if (generated_top(path)) return Omission::generated;
  return versions_.after.content_at(path) == nullptr || unignored_.contains(path) ? Omission::none : Omission::ignored;
}

// The innermost input that holds `path`.
const Input& Comparison::input_of(const std::string& path) const {
  return *std::ranges::max_element(versions_.inputs, {}, [&](const Input& input) {
    return tree::within(path, input.destination) ? input.destination.size() + 1 : 0;
  });
}

// The outermost cache or folder of dependencies that holds `path`, within its input.
std::optional<std::string> Comparison::generated_top(const std::string& path) const {
  std::string walked = input_of(path).destination;
  for (const std::string& name : tree::split(tree::beneath(path, walked))) {
    walked = tree::join(walked, name);
    if (is_cache_name(name) || is_dependencies_name(name) || marked_folders_.contains(walked)) return walked;
  }
  return std::nullopt;
}

bool Comparison::holds_deleted_content(const tree::Entry& entry) const {
  const auto of_its_size = deleted_fingerprints_.find(entry.size);
  return of_its_size != deleted_fingerprints_.end() &&
         of_its_size->second.contains(versions_.after.fingerprint(entry.path));
}

void Comparison::leave_out(const std::string& path, Omission why) {
  if (why == Omission::generated) {
    ++generated_[versions_.shown(generated_top(path).value_or(path))];
  } else {
    left_out_[why].push_back(versions_.shown(path));
  }
}

void Comparison::report() const {
  // Deletions come first, so that a long list does not hide them.
  std::vector<std::string> lines;
  for (const bool deletions : {true, false}) {
    for (const auto& [path, letter] : changes_) {
      if ((letter == 'D') == deletions) lines.push_back(letter + (" " + versions_.shown(path)));
    }
  }
  say(listed(count_of_files(lines.size()) + (lines.size() == 1 ? " has" : " have") + " changed", lines));

  const std::map<Omission, std::string> reasons{{Omission::excluded, "that --exclude names:"},
                                                {Omission::withheld, "that would replace what was not copied in:"},
                                                {Omission::ignored, "that a .gitignore names; --include passes them:"}};
  for (const auto& [why, paths] : left_out_) {
    say_paths("left out of the changes: " + count_of_files(paths.size()) + " " + reasons.at(why), paths);
  }
  std::size_t total = 0;
  lines.clear();
  for (const auto& [top, count] : generated_) {
    total += count;
    lines.push_back(top + " (" + count_of_files(count) + ")");
  }
  say_paths("left out of the changes: " + count_of_files(total) +
                " of caches and installed dependencies; --include passes them:",
            lines);
  say_paths("of those, these have the name of a deleted file, and may be where it went:", maybe_moved_);
  say_paths("left out of the changes, since they are newer here than in the run:", edited_here_);
  say_paths("changed here before the run changed it, and the patch replaces that:", edited_on_both_sides_);
  say_paths("older than the run, which has either moved them, or kept what was deleted here:", maybe_deleted_here_);
  say_paths("left out of the changes, which hold only files and links:", not_representable_);
}

}  // namespace sandmoat::cli
