#include "turn.hpp"

#include <sandmoat/text.hpp>

namespace sandmoat::acp {
namespace {

using json::member;
using json::text_in;

constexpr std::size_t max_held = 32 * MiB;

// Ids differ between agents, so an option is found by its kind. One that lasts is never chosen, since the agent would
// not ask again.
Json option_of_kind(const Json& permission_request, const std::string& kind) {
  for (const Json& option : member(permission_request, "options")) {
    if (text_in(option, "kind") == kind) return member(option, "optionId");
  }
  return {};
}

std::string id_in(const Json& call) { return text_in(call, "toolCallId").substr(0, max_call_id); }

}  // namespace

void Turn::update(const Json& update) {
  const std::string type = text_in(update, "sessionUpdate");
  if (const auto& sign = options_.retry_sign; sign && sign->found_in(update) == sign->text) {
    message_.clear();
    is_retrying_ = true;
    if (type != "agent_message_chunk") listener_.notice("a call to the model has failed, and the agent tries again");
  }
  if (type == "agent_message_chunk") add_text(update);
  if (type == "tool_call") finished_.erase(id_in(update));  // Some model servers give every call the same id.
  if (type == "tool_call" || type == "tool_call_update") follow_call(update);
  if (const auto& sign = options_.failure_sign; sign && sign->found_in(update) == sign->text) {
    end_message();
    has_failed_ = true;
  }
  // Agents report their usage when a call to the model has come to its end.
  if (type == "usage_update") is_retrying_ = false;
}

void Turn::add_text(const Json& update) {
  const std::string text = text_in(member(update, "content"), "text");
  if (const std::string id = text_in(update, "messageId"); id != message_id_) {
    end_message();
    message_id_ = id;
  }
  // After the sign of a failure, the text is its cause.
  if (!has_failed_) listener_.delta(text);
  message_.append(text, 0, max_text - message_.size());
}

void Turn::end_message() {
  if (message_.empty() || has_failed_) return;
  last_message_ = std::exchange(message_, {});
  listener_.message(last_message_);
}

Turn::OpenCall& Turn::merge(const std::string& id, const Json& update) {
  OpenCall& call = calls_[id];
  held_ -= call.report.size();
  call.report.merge(update, options_, connectors_);
  held_ += call.report.size();
  if (calls_.size() > max_open_calls || held_ > max_held) {
    throw agent_.kind().broken("has over 1000 tool calls, or 32MiB of them, open");
  }
  return call;
}

void Turn::follow_call(const Json& update) {
  const std::string id = id_in(update);
  if (finished_.contains(id)) return;
  OpenCall& open = merge(id, update);
  const CallReport& report = open.report;
  const bool is_over = report.status == "completed" || report.status == "failed";
  if (!open.announced && (is_over || report.status == "in_progress")) {
    ToolCall call = report.as_call(id);
    const std::string family = call.governed_by.front().substr(0, call.governed_by.front().find(':'));
    if (!is_over && options_.asks_before(family)) return;  // Its question may yet come.
    end_message();
    open.announced = true;
    call.under_way = true;
    const Permission permission = listener_.tool_started(call);
    // A call that fails unasked is taken to have been rejected by the agent itself, as for a wrong argument.
    if (!permission.allowed && !permission.interrupted && report.status != "failed") {
      throw agent_.kind().broken("used the tool " + call.tool +
                                 " without asking, against the run's tool policy, and was ended");
    }
  }
  if (!is_over) return;
  if (!open.refusal.empty() && report.status == "completed") {
    throw agent_.kind().broken("used a tool after it had been refused, and was ended");
  }
  listener_.tool_finished(id, report.status == "completed", open.refusal.empty() ? report.result() : open.refusal);
  held_ -= report.size();
  calls_.erase(id);
  if (finished_.size() == max_open_calls) finished_.clear();
  finished_.insert(id);
}

Json Turn::choose(const Json& permission_request) {
  const Json& update = member(permission_request, "toolCall");
  const std::string id = id_in(update);
  finished_.erase(id);
  end_message();
  OpenCall& open = merge(id, update);
  open.announced = true;
  const Permission permission = agent_.ask(listener_, open.report.as_call(id));
  if (permission.interrupted) {
    on_interrupt();
    return {};
  }
  Json allowing = option_of_kind(permission_request, "allow_once");
  if (permission.allowed && !allowing.is_null()) return allowing;
  open.refusal = permission.allowed ? "The agent offered no way to allow this call just once."
                                    : permission.message + " The agent's model is not told why.";
  has_refused_ = true;
  return option_of_kind(permission_request, "reject_once");
}

std::string Turn::finish() {
  end_message();
  for (const auto& [id, open] : std::exchange(calls_, {})) {
    if (!open.announced) continue;
    const std::string unfinished = open.report.result() + "It had not finished when the turn ended.";
    listener_.tool_finished(id, false, open.refusal.empty() ? unfinished : open.refusal);
  }
  return last_message_;
}

TurnResult Turn::result_of(const Json& answer) {
  TurnResult result{.text = finish()};
  const std::string reason = text_in(answer, "stopReason");
  const std::string& name = agent_.kind().name;
  if (has_failed_) {
    result.error = name + ": " + (trim(message_).empty() ? "the turn failed" : std::string(trim(message_)));
  } else if (reason == "end_turn" && is_retrying_) {
    result.error = name + " gave up, as no call to the model came to its end";
  } else if (reason == "end_turn") {
    result.status = TurnResult::Status::succeeded;
  } else if (reason == "max_tokens") {
    result.error = "the model reached its limit on output";
  } else if (reason == "refusal") {
    result.error = "the model refused to go on";
  } else if (reason == "cancelled" && has_refused_) {
    result.error = name + " gave the turn up, because a tool call was refused";
  } else {
    result.error = name + " stopped the turn, for the reason '" + reason.substr(0, 100) + "'";
  }
  return result;
}

void BetweenTurns::update(const Json& update) {
  if (text_in(update, "sessionUpdate") == "tool_call") ++calls_;
}

Json BetweenTurns::choose(const Json& permission_request) {
  ++questions_;
  return option_of_kind(permission_request, "reject_once");
}

std::string BetweenTurns::take_news() {
  if (calls_ + questions_ == 0) return "";
  return "the agent went on after its last turn had ended. Tool calls begun: " +
         std::to_string(std::exchange(calls_, 0)) +
         ". Requests for permission, all refused: " + std::to_string(std::exchange(questions_, 0));
}

}  // namespace sandmoat::acp
