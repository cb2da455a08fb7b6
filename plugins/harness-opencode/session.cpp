#include "session.hpp"

#include <set>

#include <sandmoat/grants.hpp>

namespace sandmoat::opencode {
namespace {

ProcessId process_in(const Json& saved) { return saved.at("process").get<ProcessId>(); }

std::vector<std::string> governed_by(const std::string& tool) {
  if (tool == "apply_patch") return {"edit", "write"};  // Some models get it in place of the two.
  if (tool == "terminal_open" || tool == "terminal_type") return {"terminal", "bash"};
  if (tool.starts_with("terminal_")) return {"terminal"};
  // `mcp_NAME_TOOL`. A connector's name has no underscore.
  if (const std::size_t end = tool.find('_', 4); tool.starts_with("mcp_") && end != std::string::npos) {
    return {"connector:" + tool.substr(4, end - 4) + ":" + tool.substr(end + 1)};
  }
  return {tool.ends_with("_mcp_resource") || tool.starts_with("list_mcp_") ? "connector" : tool};
}

}  // namespace

struct Session::Turn {
  std::string id;
  TurnListener& listener;
  std::multiset<std::string> open_calls;  // Some servers give every call the same id.
  TurnResult result;
};

Session::Session(AgentKind& kind, Guest& guest, const Json& saved, Duration timeout)
    : bridge_(kind, guest, process_in(saved), guest.inspect(process_in(saved)).stdout_bytes, timeout),
      obstacle_(text_in(saved, "obstacle")) {
  try {
    bridge_.send({{"type", "interrupt"}}, {});  // The turn that the dead host left is recorded as interrupted.
  } catch (const Error& error) {
    obstacle_ = error.what();
  }
}

std::string Session::saved_state() const { return Json{{"process", bridge_.id()}, {"obstacle", obstacle_}}.dump(); }

void Session::check(const std::stop_token& stop) {
  const Timeout timeout(bridge_.kind().watchdog, check_limit, stop);
  bridge_.send({{"type", "ping"}}, timeout.token());
  bridge_.receive(timeout.token(), [](const Json& report) { return text_in(report, "type") != "pong"; });
}

void Session::bind(const Binding& binding) {
  if (binding.model.empty()) {
    obstacle_ = no_model;
  } else if (std::ranges::find(usable_, binding.model) == usable_.end()) {
    obstacle_ = "OpenCode needs the provider's name for the model, in `models." + binding.model +
                ".model`, and an `api` of openai or anthropic";
  }
  bridge_.send({{"type", "bind"},
                {"env", binding.env},
                {"model", binding.model},
                {"drive", find_grant(binding.services, "drive") != nullptr},
                {"search", find_grant(binding.services, "search") != nullptr},
                {"connectors", connector_names(binding.services)}},
               {});
}

TurnResult Session::run_turn(const std::string& prompt, TurnListener& listener, const std::stop_token& interrupt) {
  if (!obstacle_.empty()) return {.error = obstacle_};
  Turn turn{std::to_string(bridge_.offset()), listener};
  try {
    // Sending is never interrupted, because half a message would corrupt the next one. Only the wait for the answer is.
    bridge_.send({{"type", "prompt"}, {"turn", turn.id}, {"text", prompt}}, {});
    follow(turn, interrupt);
  } catch (const Error& error) {
    turn.result.error = error.what();
    if (interrupt.stop_requested()) {
      stop_turn(turn);
    } else {
      obstacle_ = turn.result.error;
    }
  }
  for (const auto& call : turn.open_calls) listener.tool_finished(call, false, "");
  if (!obstacle_.empty()) bridge_.kill();
  return turn.result;
}

void Session::follow(Turn& turn, const std::stop_token& stop) {
  bridge_.receive(stop, [&](const Json& report) {
    if (text_in(report, "turn") != turn.id) return true;
    const std::string type = text_in(report, "type");
    const std::string text = text_in(report, "text");
    if (type == "delta") turn.listener.delta(text);
    if (type == "message") turn.listener.message(text);
    if (type == "notice") turn.listener.notice(text);
    if (type == "permit") permit(turn, report);
    if (const std::string call = text_in(report, "call").substr(0, max_call_id);
        type == "tool" && turn.open_calls.extract(call)) {
      turn.listener.tool_finished(call, report.value("succeeded", Json()) == true, text_in(report, "output"));
    }
    if (type != "done") return true;
    const bool failed = report.contains("error");
    turn.result = {failed ? TurnResult::Status::failed : TurnResult::Status::succeeded, text, text_in(report, "error")};
    return false;
  });
}

void Session::permit(Turn& turn, const Json& request) {
  const std::string call = text_in(request, "call").substr(0, max_call_id);
  const std::string tool = text_in(request, "tool");
  if (turn.open_calls.size() == max_open_calls) throw Error(code::sandbox_failed, "OpenCode has 1000 tool calls open");
  turn.open_calls.insert(call);
  const Permission permission = bridge_.ask(turn.listener, {call, tool, text_in(request, "input"), governed_by(tool)});
  // In an interrupted turn the call gets no answer, or the model would be asked what to do about a refusal.
  if (permission.interrupted) return;
  bridge_.send({{"type", "verdict"},
                {"request", request.value("request", Json())},
                {"allowed", permission.allowed},
                {"message", permission.message}},
               {});
}

void Session::stop_turn(Turn& turn) {
  const Timeout timeout(bridge_.kind().watchdog, interrupt_limit, {});
  try {
    bridge_.send({{"type", "interrupt"}}, timeout.token());
    follow(turn, timeout.token());
  } catch (const Error&) {
    obstacle_ = "OpenCode was ended, as it did not stop when it was interrupted";
  }
  turn.result = {.status = TurnResult::Status::interrupted, .text = turn.result.text};
}

}  // namespace sandmoat::opencode
