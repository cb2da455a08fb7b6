#pragma once

#include <map>
#include <mutex>

#include "core/projects.hpp"
#include "host/control/context.hpp"
#include "host/control/event_hub.hpp"
#include "host/control/turn_calls.hpp"

namespace sandmoat::host {

/// Holds the questions of a run with `ask_hosts` until a person answers them.
///
/// The gateway that has the waiting connection may be another replica's, so both ways lead through the store. The
/// gateway records `egress.asked`, which this class follows. The answer goes into the run's record, where every gateway
/// finds it. Each `approval.requested` is followed by exactly one `approval.resolved`.
class HostApprovals : public std::enable_shared_from_this<HostApprovals> {
 public:
  struct Parts {
    RunContext run;
    RunStore& store;
    EventHub& hub;
    core::Projects& projects;
    const core::CurrentPolicy& policy;
  };
  explicit HostApprovals(Parts parts) : parts_(std::move(parts)) {}

  /// Follows the run's events until `close`.
  void start();
  /// Resolves what is still open as interrupted, and takes no more.
  void close();

  /// Returns the approval as it is resolved. Empty if it is not waiting. If this throws, it is still waiting.
  std::optional<ApprovalResolved> answer(const std::string& id, bool allow, const std::string& message,
                                         const std::string& actor);
  std::vector<WaitingApproval> waiting();

 private:
  struct Question {
    HostPort to;
    ApprovalRequested shown;
    bool settling = false;  // Its answer is being written to the run's record.
  };

  static Task<> follow(std::shared_ptr<HostApprovals> self);
  void consider(const HostPort& to);
  /// Closes the questions whose host the run may reach by now, through a change or the answer to another question.
  void settle_granted();
  /// Declines what has expired, and returns how long it is until the next does.
  Duration expire();
  std::optional<ApprovalResolved> settle(const ApprovalResolved& resolution, const std::string& actor);

  Parts parts_;
  std::stop_source closing_;
  Signal news_;
  std::int64_t cursor_ = 0;  // Only `follow` uses it.
  std::mutex mutex_;         // Never held while waiting for the store.
  std::map<std::string, Question> questions_;
};

}  // namespace sandmoat::host
