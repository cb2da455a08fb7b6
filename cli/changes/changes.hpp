#pragma once

#include "cli/changes/patch.hpp"
#include "cli/changes/result_file.hpp"
#include "cli/copy.hpp"

namespace sandmoat::cli {

/// `--patch` and `--changes`: what a run did to its inputs. They are compared on this side, with a copy that was
/// taken before they went in. So the sandbox needs no git, and an edit that the caller makes meanwhile is not undone.
class Changes : public Interface {
 public:
  /// Checks that it can write where the flags say. Without either flag it does nothing.
  Changes(const ResultOptions& options, std::vector<Input> inputs);

  [[nodiscard]] bool wanted() const { return scratch_.has_value(); }
  /// Copies the inputs as they are now.
  void take_baseline(const std::stop_token& stop);
  /// Saves the changes, and names what they leave out. Throws if they are not whole, after it has saved what it could.
  /// `copied_at` is as in `Versions`.
  void collect(const Client& client, const std::string& run, const std::stop_token& stop,
               std::optional<Time> copied_at = {});
  /// Says which results were not saved, and removes the copies. Any thread may call it.
  void close() const;

 private:
  void fetch(const Client& client, const std::string& run, Snapshot& after, const std::stop_token& stop) const;
  void save_files(const Versions& versions, const std::map<std::string, char>& changes,
                  const std::stop_token& stop) const;

  std::vector<Input> inputs_;
  std::string root_;  // A lone folder is the root, so that the patch applies within it.
  std::optional<ResultFile> patch_;
  std::optional<PatchTarget> patch_target_;
  std::string folder_name_;
  Fd folder_;
  std::atomic<bool> folder_saved_ = false;
  std::optional<Scratch> scratch_;
  std::unique_ptr<Snapshot> before_;
  std::set<std::string> withheld_;
};

}  // namespace sandmoat::cli
