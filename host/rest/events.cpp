#include "core/events.hpp"

#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

// Keeps proxies from closing a quiet stream.
constexpr std::chrono::seconds heartbeat{15};

// Events as server-sent events. The stream of one run ends after its last.
class EventStream : public Body {
 public:
  EventStream(EventFeed feed, std::stop_token stop) : feed_(std::move(feed)), stop_(std::move(stop)) {}

  Task<std::string> next() override {
    unsent_.reset();
    EventBatch batch = co_await feed_.follow(heartbeat, stop_);
    if (stop_.stop_requested()) throw Error(code::unavailable, "the request was cancelled");
    std::string text = batch.events.empty() && !batch.ended ? ":\n\n" : "";
    for (const Event& event : batch.events) {
      text += "id: " + std::to_string(event.seq) + "\nevent: " + event.type + "\ndata: ";
      text += core::event_as_json(event);
      text += "\n\n";
    }
    unsent_ = std::move(batch.memory);
    co_return text;
  }

 private:
  EventFeed feed_;
  std::stop_token stop_;
  std::unique_ptr<MemoryBudget::Claim> unsent_;  // For the last piece, until the server asks for the next.
};

bool wants_stream(const Call& call) {
  return lower(call.header("accept")).find("text/event-stream") != std::string::npos;
}

EventQuery with_paging(const Call& call, EventQuery query) {
  const PageRequest page = call.page();
  query.types = call.texts("type");
  query.after = page.cursor;
  query.limit = page.limit;
  if (const std::string last = call.header("last-event-id"); wants_stream(call) && !last.empty()) {
    const auto seq = whole_number(last);
    if (!seq) throw Error(code::invalid, "Last-Event-ID must be an event's `seq`");
    query.after = *seq;
  }
  return query;
}

Task<Response> respond_with(const Call* call, EventFeed feed) {
  if (wants_stream(*call)) {
    co_return stream_response(std::make_unique<EventStream>(std::move(feed), call->request.stop), "text/event-stream");
  }
  EventBatch page = co_await feed.next_page(call->request.stop);
  std::string text = R"({"items":[)";
  for (const Event& event : page.events) {
    if (&event != page.events.data()) text += ',';
    text += core::event_as_json(event);
  }
  const auto next = page.more ? std::optional(page.events.back().seq) : std::nullopt;
  text += R"(],"next":)" + to_text(cursor_or_null(next)) + "}\n";
  co_return accounted(plain_response(std::move(text), "application/json"), std::move(page.memory));
}

Task<Response> run_events(const Call* call) {
  return respond_with(call, call->run().events(with_paging(*call, {.turn = call->text("turn").value_or("")})));
}

Task<Response> audit_trail(const Call* call) {
  const EventQuery query{.project = call->project_filter(),
                         .host = lower(call->text("host").value_or("")),
                         .since = call->time("since"),
                         .until = call->time("until")};
  return respond_with(call, call->control().events(call->caller, with_paging(*call, query)));
}

}  // namespace

std::vector<Route> event_routes() {
  const RouteTraits from_the_store{.served_by = ServedBy::any_host, .descriptors = 1};
  return {
      {"GET", "/v1/runs/{run}/events", run_events, {"type", "turn", "limit", "cursor"}, from_the_store},
      {"GET",
       "/v1/events",
       audit_trail,
       {"project", "type", "host", "since", "until", "limit", "cursor"},
       from_the_store},
  };
}

}  // namespace sandmoat::host
