#pragma once

#include "cli/changes/changes.hpp"
#include "cli/changes/commits.hpp"
#include "cli/signals.hpp"

namespace sandmoat::cli {

/// The run of `run` or `agent`: files go in, one piece of work is done, and the results come out however it ends.
/// Make it before the `Client`. The constructor checks the flags, so a wrong one is refused before anything starts.
class OneShotRun {
 public:
  explicit OneShotRun(const OwnedRunOptions& options);

  /// Makes the run, does `work` in it, saves the results and ends it. Returns the exit status.
  int perform(const Client& client, const std::function<int(const std::string& run)>& work);
  /// `work` calls this first.
  void copy_inputs(const Client& client, const std::string& run);

  /// Has `perform` name the limits that the run reached, once it has ended the run.
  void report_limits_at_end() { reports_limits_ = true; }

  [[nodiscard]] bool wants_results() const { return output_ || changes_.wanted() || commits_.wanted(); }

  Json request;
  Interruption interruption;
  std::string harness;  ///< That of the run, once it has been made.

 private:
  void name_leftovers(const Client& client, const std::string& run);

  std::vector<Input> inputs_;
  Fd output_;
  Changes changes_;
  Commits commits_;
  bool copied_ = false;
  bool reports_limits_ = false;
  ExitGuard exit_guard_;
};

}  // namespace sandmoat::cli
