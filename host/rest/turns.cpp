#include "host/control/event_json.hpp"
#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_prompt = 1 * MiB;

Json present_turn(const TurnRecord& turn) {
  const auto time_or_null = [](const std::optional<Time>& time) { return time ? Json(format_time(*time)) : Json(); };
  return {{"id", turn.id},
          {"run", turn.run},
          {"status", name_of(turn.status)},
          {"prompt", turn.prompt},
          {"text", turn.text ? Json(*turn.text) : Json()},
          {"error", or_null(turn.error)},
          {"exit_code", turn.exit_code ? Json(*turn.exit_code) : Json()},
          {"truncated", turn.truncated},
          {"created_at", format_time(turn.created_at)},
          {"started_at", time_or_null(turn.started_at)},
          {"completed_at", time_or_null(turn.completed_at)}};
}

Json present_approval(const WaitingApproval& approval) {
  Json shown = data_of(approval.request);
  shown.erase("masked");
  shown["turn"] = approval.turn;
  return shown;
}

Response post_prompt(const Call& call) {
  const Field text = call.body({"text"})["text"];
  std::string prompt = text.required(text.text(max_prompt));
  if (trim(prompt).empty()) text.fail("must not be empty");
  const std::string id = submit_prompt(call.run().working(), std::move(prompt));
  Response response = json_response(present_turn(call.run().turn(id)), 202);
  response.headers["location"] = "/v1/runs/" + call.run().id() + "/turns/" + id;
  return response;
}

Task<Response> get_turn(const Call* call) {
  const std::string& id = call->params.at("turn");
  if (!call->flag("wait", false)) co_return json_response(present_turn(call->run().turn(id)));
  const TurnRecord turn = co_await call->run().await_turn(id, call->request.stop);
  co_return json_response(present_turn(turn));
}

Response post_interrupt(const Call& call) {
  const std::string id = call.body({"turn"})["turn"].name().value_or("");
  const auto turn = interrupt_turn(call.run().working(), id);
  return json_response({{"turn", turn ? Json(*turn) : Json()}});
}

Response get_approvals(const Call& call) {
  return page_response(Page<WaitingApproval>{call.run().approvals()}, present_approval);
}

Response post_approval(const Call& call) {
  const Field body = call.body({"decision", "message"});
  const bool allow = body["decision"].required(body["decision"].choice({"allow", "deny"})) == "allow";
  const std::string message = body["message"].text().value_or("");
  return json_response(data_of(answer_approval(call.run().working(), call.params.at("approval"), allow, message)));
}

}  // namespace

std::vector<Route> turn_routes() {
  return {
      {"POST", "/v1/runs/{run}/prompts", post_prompt},
      {"GET", "/v1/runs/{run}/turns/{turn}", get_turn, {"wait"}, {.served_by = ServedBy::any_host, .descriptors = 1}},
      {"POST", "/v1/runs/{run}/interrupt", post_interrupt, {}, {.urgent = true}},
      {"GET", "/v1/runs/{run}/approvals", get_approvals},
      {"POST", "/v1/runs/{run}/approvals/{approval}", post_approval, {}, {.urgent = true}},
  };
}

}  // namespace sandmoat::host
