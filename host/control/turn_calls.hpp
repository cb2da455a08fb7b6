#pragma once

#include "host/control/events.hpp"
#include "host/control/sandbox_handle.hpp"

namespace sandmoat::host {

/// A turn, as its events tell it.
struct TurnRecord {
  std::string id;
  std::string run;
  TurnStatus status = TurnStatus::queued;
  std::string prompt;
  std::optional<std::string> text;
  std::string error;
  std::optional<int> exit_code;
  bool truncated = false;
  Time created_at;
  std::optional<Time> started_at;
  std::optional<Time> completed_at;

  [[nodiscard]] bool is_over() const { return status != TurnStatus::queued && status != TurnStatus::running; }
};

/// With its input whole, where the event may have it masked.
struct WaitingApproval {
  ApprovalRequested request;
  std::string turn;
};

/// Throws `not_found`.
TurnRecord read_turn(RunStore& store, const core::Run& run, const std::string& id);

/// Returns the turn's id once the prompt is stored.
std::string submit_prompt(const WorkingSandbox& sandbox, std::string prompt);
/// Stops that turn, or with an empty id the one at work. Returns its id, or nothing if there is no such turn.
std::optional<std::string> interrupt_turn(const WorkingSandbox& sandbox, const std::string& id);
ApprovalResolved answer_approval(const WorkingSandbox& sandbox, const std::string& id, bool allow,
                                 const std::string& message);

}  // namespace sandmoat::host
