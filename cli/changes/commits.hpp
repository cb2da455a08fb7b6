#pragma once

#include "cli/changes/result_file.hpp"
#include "cli/copy.hpp"

namespace sandmoat::cli {

/// The commits and branches that a run makes in its inputs' repositories. `--bundle` receives those of one
/// repository, and the others are named.
class Commits {
 public:
  /// `path` is that of `--bundle`. Checks that it suits the inputs, and that the file can be written.
  Commits(const std::optional<std::string>& path, const std::vector<Input>& inputs);

  [[nodiscard]] bool wanted() const { return bundle_.has_value(); }
  /// Takes the refs of the repositories that were copied in.
  void note(const Repositories& sent);
  /// Throws if `--bundle` did not receive everything. With `files_returned`, the work trees come back another way.
  void collect(const Client& client, const std::string& run, bool files_returned, const std::stop_token& stop);
  /// Says so if the bundle was not saved. Any thread may call it.
  void close() const;

 private:
  /// Returns whether the new commits refer to contents in git LFS.
  bool save_bundle(const Client& client, const std::string& run, ResultFile& bundle, const std::stop_token& stop);

  Repositories before_;
  std::optional<ResultFile> bundle_;
  std::string git_folder_;  // The one that the bundle is about.
};

}  // namespace sandmoat::cli
