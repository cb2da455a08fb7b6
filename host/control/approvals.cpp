#include "host/control/approvals.hpp"

#include <sandmoat/random.hpp>
#include <sandmoat/time.hpp>

#include "core/grants.hpp"
#include "protocol/wire/mask.hpp"

namespace sandmoat::host {

Permission Approvals::decide(const std::string& turn, const ToolCall& call, const std::stop_token& interrupt) {
  if (interrupt.stop_requested()) return {.interrupted = true};
  const core::ToolAction action =
      std::max(core::action_for(tools_, call.governed_by), core::action_for(template_tools_, call.governed_by));
  if (action == core::ToolAction::allow) return {.allowed = true};
  if (action == core::ToolAction::deny || call.under_way) return {.message = "The run's tool policy denies this tool."};
  // Nobody should approve what they were shown only a part of.
  if (call.input.size() > max_input) {
    return {.message = "This call needs approval, and is too large to be shown for it."};
  }
  std::stop_source either;
  const auto give_up = [&] { either.request_stop(); };
  const std::stop_callback on_interrupt(interrupt, give_up);
  const std::stop_callback on_withdrawal(call.withdrawn, give_up);
  return ask(turn, call, either.get_token());
}

Permission Approvals::ask(const std::string& turn, const ToolCall& call, const std::stop_token& interrupt) {
  const Duration limit = policy_->approval_timeout;
  const std::string id = random_name("ask-");
  const ApprovalRequested asked{id, call.id.substr(0, 256), call.tool.substr(0, 256), call.input, system_now() + limit};
  ApprovalRequested stored = asked;
  stored.input = wire::masked(call.input);
  stored.masked = stored.input != asked.input;
  std::unique_lock lock(mutex_);
  if (!run_.defer(note_of(stored, "agent", turn))) {
    return {.message = "This call needs approval, which cannot be asked for now."};
  }
  Request& request = requests_[id];
  request.shown = {asked, turn};
  request.seen_whole = !stored.masked;
  if (!answered_.wait_for(lock, interrupt, limit, [&] { return request.outcome.has_value(); })) {
    const Permission denial{.message = "This call needs approval, and nobody gave it in time.",
                            .interrupted = interrupt.stop_requested()};
    using Reason = ApprovalResolved::Reason;
    resolve({id, false, denial.interrupted ? Reason::interrupted : Reason::timeout}, denial, core::host_actor);
  }
  Permission outcome = request.outcome.value_or(Permission());
  const auto ticket = request.ticket;
  requests_.erase(id);
  lock.unlock();
  if (!outcome.allowed || run_.journal.await_stored(ticket, core::longest_life, interrupt)) return outcome;
  return {.message = "This call's approval could not be recorded.", .interrupted = interrupt.stop_requested()};
}

// The mutex is held. A denial takes effect at once, and `ask` holds an allowed call until its record is stored.
void Approvals::resolve(const ApprovalResolved& resolution, const Permission& outcome, const std::string& actor) {
  Request& request = requests_.at(resolution.approval);
  request.ticket = run_.defer(note_of(resolution, actor, request.shown.turn));
  if (!request.ticket && outcome.allowed) throw Error(code::unavailable, "the store cannot take the approval now");
  request.outcome = outcome;
  answered_.notify_all();
}

std::optional<ApprovalResolved> Approvals::answer(const std::string& id, bool allow, const std::string& message,
                                                  const std::string& actor) {
  std::unique_lock lock(mutex_);
  if (!requests_.contains(id) || requests_.at(id).outcome) return std::nullopt;
  if (allow && !requests_.at(id).seen_whole) {
    throw Error(code::conflict, "that call's event has parts masked; first read it whole in the list of approvals");
  }
  const Permission outcome{
      allow, allow ? "" : "The user refused this call." + (message.empty() ? "" : " They said: " + message)};
  ApprovalResolved resolved{id, allow, ApprovalResolved::Reason::answered, message};
  resolve(resolved, outcome, actor);
  const auto ticket = requests_.at(id).ticket;
  lock.unlock();
  run_.journal.await_stored(ticket, core::record_wait);
  return resolved;
}

std::vector<WaitingApproval> Approvals::waiting() {
  const std::scoped_lock lock(mutex_);
  std::vector<WaitingApproval> items;
  for (auto& [id, request] : requests_) {
    request.seen_whole = true;
    if (!request.outcome) items.push_back(request.shown);
  }
  return items;
}

}  // namespace sandmoat::host
