#pragma once

#include "cli/changes/scratch.hpp"
#include "cli/changes/snapshot.hpp"
#include "cli/copy/input.hpp"

namespace sandmoat::cli {

/// The inputs before and after a run. Every path starts at the workspace.
struct Versions {
  const std::vector<Input>& inputs;
  const Snapshot& before;
  const Snapshot& after;
  const std::set<std::string>& withheld;  ///< What exists on this machine, but was not copied in.
  std::string root;                       ///< The folder from which paths are shown, and saved.
  /// If `before` was taken later than the inputs were copied in: the time before which that was not.
  std::optional<Time> copied_at;

  [[nodiscard]] std::string shown(const std::string& path) const { return tree::beneath(path, root); }
};

/// Decides which differences are a run's changes, and accounts for all the others.
class Comparison {
 public:
  Comparison(const Versions& versions, const Scratch& scratch, const std::stop_token& stop);

  /// Each changed path, with `A` if it was added, `M` if modified, `T` if it changed type, and `D` if deleted.
  [[nodiscard]] const std::map<std::string, char>& changes() const { return changes_; }
  /// What should be among the changes but could not be read, each with the reason.
  [[nodiscard]] const std::vector<std::string>& losses() const { return losses_; }
  /// Lists the changes on stderr, and what was left out.
  void report() const;

 private:
  // Why a file or folder is left out, if it is.
  enum class Omission : std::uint8_t { none, excluded, withheld, generated, ignored };

  void find_tracked();
  void find_deletions();
  void set_local_edits_apart(Time copied_at);
  void compare_existing(const tree::Entry& entry);
  void judge_new(const tree::Entry& entry);
  void judge_without_content(const tree::Entry& entry);
  [[nodiscard]] Omission omission_of(const tree::Entry& entry) const;
  [[nodiscard]] const Input& input_of(const std::string& path) const;
  [[nodiscard]] std::optional<std::string> generated_top(const std::string& path) const;
  [[nodiscard]] bool holds_deleted_content(const tree::Entry& entry) const;
  void leave_out(const std::string& path, Omission why);

  const Versions& versions_;
  std::set<std::string> tracked_;
  std::set<std::string> unignored_;
  std::set<std::string> marked_folders_;                                 // A file in each says that a tool made it.
  std::map<std::uint64_t, std::set<std::size_t>> deleted_fingerprints_;  // By size.
  std::set<std::string> deleted_names_;

  std::map<std::string, char> changes_;
  std::vector<std::string> losses_;
  std::map<Omission, std::vector<std::string>> left_out_;
  std::map<std::string, std::size_t> generated_;  // How many files were left out beneath each path.
  std::vector<std::string> maybe_moved_;
  std::vector<std::string> edited_here_;
  std::vector<std::string> edited_on_both_sides_;
  std::vector<std::string> maybe_deleted_here_;
  std::vector<std::string> not_representable_;
};

}  // namespace sandmoat::cli
