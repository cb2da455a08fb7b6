#pragma once

#include "cli/approvals.hpp"
#include "cli/changes/commits.hpp"
#include "cli/owned_run.hpp"

namespace sandmoat::cli::mcp {

/// The sandbox that an MCP client works in. It is made from the operator's flags alone, and again when it is needed
/// after it has ended. For one thread.
class ToolSandbox : public Interface {
 public:
  /// Make it after the `Interruption`.
  ToolSandbox(const OwnedRunOptions& options, const std::stop_token& stop);

  /// The path of a living run. If that replaces one, `notes` gets a line that says so.
  std::string living_run(std::vector<std::string>& notes, const std::stop_token& stop);
  /// If the run has ended, saves its results while they can still be read. The next tool call then gets a new run.
  void release_if_ended();
  /// Saves the results to `--out` and `--bundle`, and ends the run. Returns false if something of them was lost at any
  /// time.
  bool finish();

  /// What the gateway has refused since the last call, and each limit that was newly reached.
  std::vector<std::string> refusals_and_limits(const Json& process);
  /// What the flags grant, for the agent to read.
  [[nodiscard]] std::string grants() const;
  [[nodiscard]] const Client& client() const { return client_; }

 private:
  void start_run(const std::stop_token& stop);

  std::optional<std::string> bundle_path_;
  Json request_;
  std::vector<Input> inputs_;
  Fd output_;
  std::unique_ptr<Commits> commits_;  // Of the current run, or else of the next.
  int runs_ended_ = 0;
  Client client_;
  std::unique_ptr<OwnedRun> run_;
  std::optional<HostQuestions> questions_;
  std::string last_ending_;
  std::int64_t refusals_seen_ = 0;
  Json limits_seen_;
  bool lost_artifacts_ = false;
  bool resumed_ = false;  // The next sandbox starts from the last one's snapshot.
};

}  // namespace sandmoat::cli::mcp
