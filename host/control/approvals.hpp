#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include <sandmoat/harness.hpp>

#include "host/control/context.hpp"
#include "host/control/turn_calls.hpp"

namespace sandmoat::host {

/// Decides a run's tool calls by its policy, and holds those that need an answer. Each `approval.requested` is
/// followed by exactly one `approval.resolved`, and nothing is allowed that could not be recorded.
class Approvals {
 public:
  static constexpr std::size_t max_input = 256 * KiB;

  Approvals(const RunContext& run, const core::Run& record, const core::CurrentPolicy& policy)
      : run_(run), tools_(record.tools), template_tools_(record.template_tools), policy_(policy) {}

  Permission decide(const std::string& turn, const ToolCall& call, const std::stop_token& interrupt);
  /// Returns the approval as it is resolved. Empty if it is not waiting.
  std::optional<ApprovalResolved> answer(const std::string& id, bool allow, const std::string& message,
                                         const std::string& actor);
  std::vector<WaitingApproval> waiting();

 private:
  struct Request {
    WaitingApproval shown;
    std::optional<Permission> outcome;
    core::Journal::Ticket ticket;  // Of its `approval.resolved`.
    bool seen_whole = false;       // Nobody may approve a call of which only a masked form was given out.
  };

  Permission ask(const std::string& turn, const ToolCall& call, const std::stop_token& interrupt);
  void resolve(const ApprovalResolved& resolution, const Permission& outcome, const std::string& actor);

  const RunContext& run_;
  core::ToolPolicy tools_;
  core::ToolPolicy template_tools_;
  const core::CurrentPolicy& policy_;
  std::mutex mutex_;  // Never held while waiting for the store.
  std::condition_variable_any answered_;
  std::map<std::string, Request> requests_;
};

}  // namespace sandmoat::host
