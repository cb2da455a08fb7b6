#include <sandmoat/streams.hpp>

#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

using std::chrono::steady_clock;

// Keeps proxies from closing a quiet stream.
constexpr std::chrono::seconds heartbeat{15};

// Reads events page by page. A project's key gets none of an earlier project that had the same name.
class EventCursor {
 public:
  EventCursor(const Call& call, EventQuery query) : engine_(call.engine), query_(std::move(query)) {
    // A single run has been checked to be the caller's own.
    if (call.caller.is_admin() || !query_.run.empty()) return;
    start_ = engine_.projects().start_of(query_.project);
    query_.after = std::max(query_.after, start_->event_seq);
  }

  // A whole page, unless there are no more events.
  std::vector<Event> next() {
    std::vector<Event> page;
    for (bool more = true; more && std::ssize(page) < query_.limit;) {
      EventQuery rest = query_;
      rest.limit -= std::ssize(page);
      auto [events, has_more, cursor] = engine_.store().runs().events(rest);
      more = has_more;
      query_.after = cursor;
      if (start_ && !events.empty()) keep_own(events, *start_);
      std::ranges::move(events, std::back_inserter(page));
    }
    return page;
  }

 private:
  void keep_own(std::vector<Event>& events, const ProjectStart& start) {
    if (engine_.projects().start_of(query_.project).generation != start.generation) {
      throw Error(code::unauthorized, "this key's project has been deleted");
    }
    if (start.run_position == 0) return;
    // A run of the earlier project may have had events since, as it was being removed.
    std::map<std::string, bool> owned{{"", true}};
    std::erase_if(events, [&](const Event& event) {
      if (!owned.contains(event.run)) owned[event.run] = engine_.projects().owns_run(query_.project, event.run);
      return !owned[event.run];
    });
  }

  Engine& engine_;
  EventQuery query_;
  std::optional<ProjectStart> start_;  // Empty for a caller who sees all that the query finds.
};

// Events as server-sent events. The stream of one run ends after its last.
class EventStream : public PieceReader {
 public:
  EventStream(const Call& call, const EventQuery& query)
      : store_(call.engine.store().runs()),
        run_(query.run),
        cursor_(call, query),
        stop_(call.request.stop),
        news_(call.engine.hub(), run_) {}

 protected:
  std::string next_piece() override {
    for (const auto since = steady_clock::now(); steady_clock::now() < since + heartbeat; news_.wait(stop_)) {
      if (stop_.stop_requested()) throw Error(code::unavailable, "the request was cancelled");
      const auto run = store_.find(run_);  // Read first, so that no event can come between it and the end.
      std::string text;
      for (const Event& event : cursor_.next()) {
        text += "id: " + std::to_string(event.seq) + "\nevent: " + event.type + "\ndata: " + to_text(present(event)) +
                "\n\n";
      }
      if (!text.empty() || (!run_.empty() && (!run || run->finished))) return text;
    }
    return ":\n\n";
  }

 private:
  RunStore& store_;
  std::string run_;
  EventCursor cursor_;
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
    return stream_response(std::make_unique<EventStream>(call, query), "text/event-stream");
  }
  ++query.limit;
  auto events = EventCursor(call, query).next();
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
