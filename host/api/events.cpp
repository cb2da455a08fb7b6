#include <sandmoat/streams.hpp>

#include "host/api/call.hpp"
#include "host/api/present.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

using std::chrono::steady_clock;

// Keeps proxies from closing a quiet stream.
constexpr std::chrono::seconds heartbeat{15};

// Events as server-sent events. The stream of one run ends after its last.
class EventStream : public PieceReader {
 public:
  EventStream(Engine& engine, EventQuery query, std::stop_token stop)
      : store_(engine.store().runs()),
        query_(std::move(query)),
        stop_(std::move(stop)),
        news_(engine.hub(), query_.run) {}

 protected:
  std::string next_piece() override {
    for (const auto since = steady_clock::now(); steady_clock::now() < since + heartbeat; news_.wait(stop_)) {
      if (stop_.stop_requested()) throw Error(code::unavailable, "the request was cancelled");
      const auto run = store_.find(query_.run);  // Read first, so that no event can come between it and the end.
      std::string text;
      for (const Event& event : store_.events(query_)) {
        text += "id: " + std::to_string(event.seq) + "\nevent: " + event.type + "\ndata: " + to_text(present(event)) +
                "\n\n";
        query_.after = event.seq;
      }
      if (!text.empty() || (!query_.run.empty() && (!run || run->finished))) return text;
    }
    return ":\n\n";
  }

 private:
  RunStore& store_;
  EventQuery query_;
  std::stop_token stop_;
  EventHub::Subscription news_;
};

HttpResponse respond(const Call& call, EventQuery query) {
  query.types = call.texts("type");
  query.after = call.number("cursor", 0);
  query.limit = call.page_size();
  if (lower(call.header("accept")).find("text/event-stream") != std::string::npos) {
    if (const std::string last = call.header("last-event-id"); !last.empty()) {
      const auto seq = whole_number(last);
      if (!seq) throw Error(code::invalid, "Last-Event-ID must be an event's `seq`");
      query.after = *seq;
    }
    return stream_response(std::make_unique<EventStream>(call.engine, query, call.request.stop), "text/event-stream");
  }
  ++query.limit;
  auto events = call.engine.store().runs().events(query);
  const bool more = std::ssize(events) == query.limit;
  if (more) events.pop_back();
  Json items = Json::array();
  for (const Event& event : events) items.push_back(present(event));
  return list_response(std::move(items), more ? std::optional(events.back().seq) : std::nullopt);
}

HttpResponse run_events(const Call& call) {
  return respond(call, {.run = call.run().id, .turn = call.text("turn").value_or("")});
}

HttpResponse audit_trail(const Call& call) {
  const auto time = [&](const std::string& name) -> std::optional<Time> {
    const auto text = call.text(name);
    const auto parsed = text ? parse_time(*text) : std::nullopt;
    if (text && !parsed) {
      throw Error(code::invalid, "`" + name + "` must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
    }
    return parsed;
  };
  return respond(call, {.project = call.project_filter(),
                        .host = lower(call.text("host").value_or("")),
                        .since = time("since"),
                        .until = time("until")});
}

}  // namespace

std::vector<Route> event_routes() {
  return {
      {"GET", "/v1/runs/{run}/events", run_events, {"type", "turn", "limit", "cursor"}, Route::waits, Route::any_host},
      {"GET",
       "/v1/events",
       audit_trail,
       {"project", "type", "host", "since", "until", "limit", "cursor"},
       Route::waits}};
}

}  // namespace sandmoat::host
