#include "host/control/approvals.hpp"

#include <sandmoat/random.hpp>

#include "core/grants.hpp"
#include "host/input/text.hpp"
#include "host/server/telemetry.hpp"
#include "protocol/wire/mask.hpp"

namespace sandmoat::host {

Json resolution(const std::string& id, bool allowed, const char* reason, const std::string& message) {
  return {{"approval", id},
          {"decision", allowed ? "allow" : "deny"},
          {"reason", reason},
          {"message", message.empty() ? Json() : Json(message)}};
}

Permission Approvals::decide(const std::string& turn, const ToolCall& call, const std::stop_token& interrupt) {
  if (interrupt.stop_requested()) return {.interrupted = true};
  const core::ToolAction action =
      std::max(core::action_for(tools_, call.governed_by), core::action_for(template_tools_, call.governed_by));
  if (action == core::ToolAction::allow) return {.allowed = true};
  if (action == core::ToolAction::deny) return {.message = "The run's tool policy denies this tool."};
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
  const Json data{{"approval", id},
                  {"call", call.id.substr(0, 256)},
                  {"tool", call.tool.substr(0, 256)},
                  {"input", call.input},
                  {"expires_at", format_time(system_now() + limit)}};
  Json stored = data;
  stored["input"] = wire::masked(call.input);
  const bool masked = stored["input"] != data["input"];
  stored["masked"] = masked;
  std::unique_lock lock(mutex_);
  if (!run_.defer(core::Note("approval.requested", stored, "agent", turn).from_sandbox())) {
    return {.message = "This call needs approval, which cannot be asked for now."};
  }
  const Request& request = requests_[id] = {.turn = turn, .data = data, .seen_whole = !masked};
  if (!answered_.wait_for(lock, interrupt, limit, [&] { return request.outcome.has_value(); })) {
    const Permission denial{.message = "This call needs approval, and nobody gave it in time.",
                            .interrupted = interrupt.stop_requested()};
    resolve(id, denial.interrupted ? "interrupted" : "timeout", denial, "", core::host_actor);
  }
  Permission outcome = request.outcome.value_or(Permission());
  const auto ticket = request.ticket;
  requests_.erase(id);
  lock.unlock();
  if (!outcome.allowed || run_.journal.await_stored(ticket, core::longest_life, interrupt)) return outcome;
  return {.message = "This call's approval could not be recorded.", .interrupted = interrupt.stop_requested()};
}

// The mutex is held. A denial takes effect at once, and `ask` holds an allowed call until its record is stored.
Json Approvals::resolve(const std::string& id, const char* reason, const Permission& outcome,
                        const std::string& message, const std::string& actor) {
  Request& request = requests_.at(id);
  Json data = resolution(id, outcome.allowed, reason, message);
  request.ticket = run_.defer({"approval.resolved", data, actor, request.turn});
  if (!request.ticket && outcome.allowed) throw Error(code::unavailable, "the store cannot take the approval now");
  request.outcome = outcome;
  answered_.notify_all();
  return data;
}

std::optional<Json> Approvals::answer(const std::string& id, bool allow, const std::string& message,
                                      const std::string& actor) {
  std::unique_lock lock(mutex_);
  if (!requests_.contains(id) || requests_.at(id).outcome) return std::nullopt;
  if (allow && !requests_.at(id).seen_whole) {
    throw Error(code::conflict, "that call's event has parts masked; first read it whole in the list of approvals");
  }
  const Permission outcome{
      allow, allow ? "" : "The user refused this call." + (message.empty() ? "" : " They said: " + message)};
  Json resolved = resolve(id, "answered", outcome, message, actor);
  const auto ticket = requests_.at(id).ticket;
  lock.unlock();
  run_.journal.await_stored(ticket, core::record_wait);
  return resolved;
}

Json Approvals::waiting() {
  const std::scoped_lock lock(mutex_);
  Json items = Json::array();
  for (auto& [id, request] : requests_) {
    request.seen_whole = true;
    if (!request.outcome) items.emplace_back(request.data)["turn"] = request.turn;
  }
  return items;
}

}  // namespace sandmoat::host
