#include "host/input/text.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t max_prompt = 1 * MiB;

// A turn is what its events say.
Json find_turn(const Call& call, const std::string& id) {
  const core::Run run = call.run();
  const auto events = call.engine.store()
                          .runs()
                          .events({.run = run.id,
                                   .turn = id,
                                   .types = {"turn.queued", "turn.started", "turn.completed"},
                                   .max_bytes = INT64_MAX})
                          .events;
  if (events.empty()) throw Error(code::not_found, "the run has no turn " + quote(id));
  Json turn{{"id", id},
            {"run", run.id},
            {"status", "queued"},
            {"prompt", nullptr},
            {"text", nullptr},
            {"error", nullptr},
            {"exit_code", nullptr},
            {"truncated", false},
            {"created_at", nullptr},
            {"started_at", nullptr},
            {"completed_at", nullptr}};
  for (const Event& event : events) {
    turn.update(Json::parse(event.data));
    if (event.type == "turn.queued") turn["created_at"] = format_time(event.time);
    if (event.type == "turn.started") turn.update({{"status", "running"}, {"started_at", format_time(event.time)}});
    if (event.type == "turn.completed") turn["completed_at"] = format_time(event.time);
  }
  if (turn["completed_at"].is_null() && run.state == core::State::deleted) {
    turn.update({{"status", "interrupted"}, {"error", core::cannot_work(run).what()}});  // Its host died.
  }
  return turn;
}

HttpResponse submit_prompt(const Call& call) {
  const Field text = call.body({"text"})["text"];
  std::string prompt = text.required(text.text(max_prompt));
  if (trim(prompt).empty()) text.fail("must not be empty");
  const std::string id = call.working().workload->turns->submit(std::move(prompt), call.caller.actor);
  HttpResponse response = json_response(find_turn(call, id), 202);
  response.headers["location"] = "/v1/runs/" + call.run_id() + "/turns/" + id;
  return response;
}

// Returns when the turn is over, or the caller has gone. It reads each of the turn's events once, however often it
// wakes.
void await_turn(const Call& call, const std::string& id) {
  EventHub::Subscription news(call.engine.hub(), call.run_id());
  EventQuery query{.run = call.run_id(), .turn = id};
  while (!call.request.stop.stop_requested()) {
    const EventPage page = call.engine.store().runs().events(query);
    if (std::ranges::count(page.events, "turn.completed", &Event::type) > 0) return;
    query.after = page.cursor;
    if (page.more) continue;
    if (call.run().state == core::State::deleted) return;
    news.wait(call.request.stop);
  }
}

HttpResponse get_turn(const Call& call) {
  const bool wait = call.flag("wait", false);
  const std::string& id = call.params.at("turn");
  const Json turn = find_turn(call, id);
  const bool open = turn["status"] == "queued" || turn["status"] == "running";
  if (!wait || !open) return json_response(turn);
  await_turn(call, id);
  return json_response(find_turn(call, id));
}

HttpResponse interrupt(const Call& call) {
  const std::string id = call.body({"turn"})["turn"].name().value_or("");
  const auto turn = call.working().workload->turns->interrupt(id, call.caller.actor);
  return json_response({{"turn", turn ? Json(*turn) : Json()}});
}

HttpResponse list_approvals(const Call& call) {
  const core::Run run = call.run();
  return list_response(run.ending ? Json::array() : call.readable().workload->turns->approvals().waiting());
}

HttpResponse answer_approval(const Call& call) {
  const Field body = call.body({"decision", "message"});
  const bool allow = body["decision"].required(body["decision"].choice({"allow", "deny"})) == "allow";
  const std::string message = body["message"].text().value_or("");
  const std::string& id = call.params.at("approval");
  if (const auto resolved = call.working().workload->turns->approvals().answer(id, allow, message, call.caller.actor)) {
    return json_response(*resolved);
  }
  EventQuery query{.run = call.run_id(), .types = {"approval.resolved"}, .limit = INT32_MAX, .max_bytes = INT64_MAX};
  for (const Event& event : call.engine.store().runs().events(query).events) {
    const Json data = Json::parse(event.data);
    if (data.at("approval") != id) continue;
    throw Error(code::conflict,
                "that approval is settled already: " + data.value("decision", "") + ", " + data.value("reason", ""));
  }
  throw Error(code::not_found, "the run has no approval " + quote(id));
}

}  // namespace

std::vector<Route> turn_routes() {
  return {
      {"POST", "/v1/runs/{run}/prompts", submit_prompt},
      {"GET", "/v1/runs/{run}/turns/{turn}", get_turn, {"wait"}, Route::waits, Route::any_host},
      {"POST", "/v1/runs/{run}/interrupt", interrupt, {}, Route::urgent},
      {"GET", "/v1/runs/{run}/approvals", list_approvals},
      {"POST", "/v1/runs/{run}/approvals/{approval}", answer_approval, {}, Route::urgent},
  };
}

}  // namespace sandmoat::host
