#include "host/control/turn_calls.hpp"

#include "core/rules.hpp"
#include "host/control/parts.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

// To approve a host is to change the run.
void check_approved_host(const WorkingSandbox& sandbox, const std::string& approval) {
  const ControlParts& parts = sandbox->parts;
  if (parts.policies.empty()) return;
  for (const WaitingApproval& one : sandbox->workload->host_approvals->waiting()) {
    if (one.request.approval != approval) continue;
    const core::Change change{.approved = core::parse_host_port(one.request.host)};
    parts.policies.check_change(sandbox->actor, sandbox->run, parts.runs.preview(sandbox->run, change));
  }
}

}  // namespace

TurnRecord read_turn(RunStore& store, const core::Run& run, const std::string& id) {
  std::optional<TurnRecord> turn;
  const EventQuery query{
      .run = run.id, .turn = id, .types = {TurnQueued::type, TurnStarted::type, TurnCompleted::type}};
  for_each_event(store, query, [&](const Event& event) {
    if (!turn) turn = TurnRecord{.id = id, .run = run.id, .created_at = event.time};
    if (auto queued = data_if<TurnQueued>(event)) turn->prompt = std::move(queued->prompt);
    if (event.type == TurnStarted::type) {
      turn->status = TurnStatus::running;
      turn->started_at = event.time;
    }
    if (auto end = data_if<TurnCompleted>(event)) {
      turn->status = end->status;
      turn->text = std::move(end->text);
      turn->error = std::move(end->error);
      turn->exit_code = end->exit_code;
      turn->truncated = end->truncated;
      turn->completed_at = event.time;
    }
  });
  if (!turn) throw Error(code::not_found, "the run has no turn " + quote(id));
  if (!turn->is_over() && run.state == core::State::deleted) {
    // Its host died before it could record an end.
    turn->status = TurnStatus::interrupted;
    turn->error = core::cannot_work(run).what();
  }
  return std::move(*turn);
}

std::string submit_prompt(const WorkingSandbox& sandbox, std::string prompt) {
  sandbox->parts.policies.check_prompt(sandbox->actor, sandbox->run, prompt);
  return sandbox->turns().submit(std::move(prompt), sandbox->actor);
}

std::optional<std::string> interrupt_turn(const WorkingSandbox& sandbox, const std::string& id) {
  return sandbox->turns().interrupt(id, sandbox->actor);
}

ApprovalResolved answer_approval(const WorkingSandbox& sandbox, const std::string& id, bool allow,
                                 const std::string& message) {
  if (auto resolved = sandbox->turns().approvals().answer(id, allow, message, sandbox->actor)) return *resolved;
  if (allow) check_approved_host(sandbox, id);
  if (auto resolved = sandbox->workload->host_approvals->answer(id, allow, message, sandbox->actor)) return *resolved;
  const EventQuery query{.run = sandbox->run.id, .types = {ApprovalResolved::type}, .limit = 1000};
  for_each_event(sandbox->parts.store.runs(), query, [&](const Event& event) {
    const auto earlier = data_if<ApprovalResolved>(event);
    if (!earlier || earlier->approval != id) return;
    throw Error(code::conflict, std::string("that approval is settled already: ") +
                                    (earlier->allowed ? "allow, " : "deny, ") + name_of(earlier->reason));
  });
  throw Error(code::not_found, "the run has no approval " + quote(id));
}

}  // namespace sandmoat::host
