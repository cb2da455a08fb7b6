#include "cli/changes/changes.hpp"

#include "cli/copy/report.hpp"

namespace sandmoat::cli {

namespace fs = std::filesystem;

Changes::Changes(const ResultOptions& options, std::vector<Input> inputs) : inputs_(std::move(inputs)) {
  const auto& patch = options.patch;
  const auto& folder = options.changes;
  if (!patch && !folder) return;
  // An input elsewhere, such as ~/.gitconfig, sets the sandbox up and is no part of the work.
  std::erase_if(inputs_, [](const Input& input) { return !input.is_in_workspace(); });
  if (inputs_.empty()) {
    throw Error(code::invalid, "`--patch` and `--changes` are about what `--in` gives to /workspace, so they need it");
  }
  if (inputs_.size() == 1 && fs::is_directory(inputs_.front().source)) root_ = inputs_.front().destination;
  if (folder) {
    for (const Input& input : inputs_) {
      const fs::path written = fs::path(*folder) / tree::beneath(input.destination, root_);
      if (std::error_code absent; fs::equivalent(written, input.source, absent)) {
        throw Error(code::invalid,
                    "`--changes` would write over " + input.source + "; name another folder, or use `--patch`");
      }
    }
    folder_name_ = *folder;
    folder_ = open_local_folder(*folder);
  }
  if (patch) {
    const auto& bundle = options.bundle;
    if (bundle && fs::weakly_canonical(fs::absolute(*bundle)) == fs::weakly_canonical(fs::absolute(*patch))) {
      throw Error(code::invalid, "`--patch` and `--bundle` name the same file, so one would replace the other");
    }
    patch_.emplace(*patch);
    patch_target_ = find_patch_target(inputs_, root_);
  }
  scratch_.emplace(patch_target_ && uses_sha256(*patch_target_));
}

void Changes::take_baseline(const std::stop_token& stop) {
  if (!scratch_) return;
  const Progress progress("noting the files as they are");
  before_ = std::make_unique<Snapshot>(scratch_->folder() / "before");
  for (const Input& input : inputs_) {
    SelectedInput entries(input);
    while (const auto entry = entries.next()) {
      throw_if_stopped(stop);
      if (entry->kind == tree::Kind::other) {
        withheld_.insert(entry->path);
      } else {
        before_->add(*entry, entries);
      }
    }
    withheld_.insert(entries.secrets().begin(), entries.secrets().end());
    withheld_.insert(entries.excluded().begin(), entries.excluded().end());
  }
}

void Changes::fetch(const Client& client, const std::string& run, Snapshot& after, const std::stop_token& stop) const {
  after.keep_indexes();
  const bool out_is_input = fills_out(inputs_);
  std::set<std::string> fetched;
  for (const Input& input : inputs_) {
    const auto holds_it = [&](const Input& other) {
      return other.destination != input.destination && tree::within(input.destination, other.destination);
    };
    if (std::ranges::any_of(inputs_, holds_it) || !fetched.insert(input.destination).second) continue;
    // The root must stay a folder. Any other input may become a file or a link.
    const bool contents = input.destination == root_;
    const std::string origin = contents ? root_ : tree::parent_of(input.destination);
    Progress progress("copying out");
    fetch_tree_if_there(client, run, archive_route(input.destination, contents), stop, [&](tree::Source& entries) {
      while (auto entry = entries.next()) {
        entry->path = tree::normalize(tree::join(origin, entry->path));
        const bool replaces_root = entry->path == root_ && entry->kind != tree::Kind::other;
        if (!tree::within(entry->path, input.destination) || replaces_root || entry->kind == tree::Kind::hard_link) {
          throw Error(code::invalid, "the server sent " + quote(entry->path) + ", which was not asked for");
        }
        if (!out_is_input && tree::within(entry->path, "out")) continue;
        progress.add(entry->size, entry->kind == tree::Kind::file ? 1 : 0);
        after.add(*entry, entries);
      }
    });
  }
}

void Changes::collect(const Client& client, const std::string& run, const std::stop_token& stop,
                      std::optional<Time> copied_at) {
  if (!scratch_) return;
  Snapshot after(scratch_->folder() / "after");
  fetch(client, run, after, stop);
  const Versions versions{inputs_, *before_, after, withheld_, root_, copied_at};
  const Comparison comparison(versions, *scratch_, stop);
  comparison.report();

  // If the patch cannot be saved the changed files still are, and the other way round.
  std::vector<std::string> failures;
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  };
  std::vector<std::string> losses = comparison.losses();
  attempt([&] {
    if (!patch_) return;
    const Patch patch = make_patch(versions, comparison.changes(), patch_target_, *scratch_);
    losses.insert(losses.end(), patch.losses.begin(), patch.losses.end());
    patch_->save(*patch.text, stop);
  });
  attempt([&] {
    if (folder_) save_files(versions, comparison.changes(), stop);
    folder_saved_ = true;
  });
  if (!losses.empty())
    failures.push_back(listed(std::to_string(losses.size()) + " of the files could not be saved", losses));
  if (!failures.empty()) throw Error(code::conflict, join(failures, "\n"));
}

void Changes::save_files(const Versions& versions, const std::map<std::string, char>& changes,
                         const std::stop_token& stop) const {
  LocalFolder saved(folder_);
  for (const auto& [path, letter] : changes) {
    throw_if_stopped(stop);
    if (letter == 'D') continue;
    tree::Entry entry = versions.after.entries().at(path);
    entry.path = versions.shown(path);
    Fd file;
    if (entry.kind == tree::Kind::file) {
      file.reset(checked(::open(versions.after.local(path).c_str(), O_RDONLY | O_CLOEXEC), path));
    }
    FdReader contents(file.get(), path);
    saved.add(entry, contents, entry.path);
  }
  saved.finish();
}

void Changes::close() const {
  if (patch_) patch_->report_if_unsaved();
  if (folder_ && !folder_saved_) say(folder_name_ + " did not receive all of the changed files");
  if (scratch_) scratch_->remove();
}

}  // namespace sandmoat::cli
