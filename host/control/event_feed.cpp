#include "host/control/event_feed.hpp"

#include "host/control/page.hpp"
#include "host/control/parts.hpp"

namespace sandmoat::host {
namespace {

// A follower that has stopped reading keeps its last batch in memory, so batches are small.
constexpr std::int64_t max_followed_bytes = 256 * KiB;

std::size_t memory_for(const std::vector<Event>& events) {
  constexpr std::size_t beside_data = 256;
  std::size_t bytes = 0;
  for (const Event& event : events) bytes += event.data.size() + beside_data;
  return bytes;
}

}  // namespace

EventFeed::Follower::Follower(ControlParts& parts, const std::string& project, const EventQuery& query)
    : lane(parts.workers.lane(Pool::followers, project)),
      subscription(parts.hub.subscribe(query.project, query.run, news)) {
  news.notify();  // It starts with what is stored already.
}

EventFeed::EventFeed(ControlParts& parts, std::string project, EventQuery query, std::optional<ProjectStart> start)
    : parts_(parts), project_(std::move(project)), query_(std::move(query)), start_(start) {
  if (start_) query_.after = std::max(query_.after, start_->event_seq);
}

Task<EventBatch> EventFeed::next_page(std::stop_token stop) { return read(max_page_bytes, std::move(stop)); }

Task<EventBatch> EventFeed::read(std::int64_t max_bytes, std::stop_token stop) {
  query_.max_bytes = max_bytes;
  EventBatch batch;
  batch.memory = std::make_unique<MemoryBudget::Claim>(parts_.answers, project_);
  while (true) {
    EventPage page = parts_.store.runs().events(query_);
    if (const std::size_t bytes = memory_for(page.events); !batch.memory->try_grow_to(bytes)) {
      page.events.clear();  // It is read again once there is room, so that those who wait hold nothing.
      co_await batch.memory->grow_to(bytes, stop);
      continue;
    }
    query_.after = std::max(query_.after, page.cursor);
    if (start_ && !page.events.empty()) keep_own(page.events, *start_);
    if (page.events.empty() && page.more) continue;
    batch.events = std::move(page.events);
    batch.more = page.more;
    co_return batch;
  }
}

void EventFeed::keep_own(std::vector<Event>& events, const ProjectStart& start) const {
  if (parts_.projects.start_of(query_.project).generation != start.generation) {
    throw Error(code::unauthorized, "this key's project has been deleted");
  }
  if (start.run_position == 0) return;
  // A run of the earlier project may have had events since, as it was being removed.
  std::map<std::string, bool> owned{{"", true}};
  std::erase_if(events, [&](const Event& event) {
    if (!owned.contains(event.run)) owned[event.run] = parts_.projects.owner_of(event.run) == query_.project;
    return !owned[event.run];
  });
}

Task<EventBatch> EventFeed::read_as_follower(std::stop_token stop) {
  // The run is read first, so that no event can come between the last batch and the end.
  bool finished = false;
  if (!query_.run.empty()) {
    const auto run = parts_.store.runs().find(query_.run);
    finished = !run || run->finished;
  }
  EventBatch batch = co_await read(max_followed_bytes, stop);
  batch.ended = finished && !batch.more;
  co_return batch;
}

Task<EventBatch> EventFeed::follow(Duration timeout, std::stop_token stop) {
  using std::chrono::steady_clock;
  if (!follower_) follower_ = std::make_unique<Follower>(parts_, project_, query_);
  const auto began = steady_clock::now();
  for (Duration left = timeout; left > Duration() && !stop.stop_requested();) {
    const bool has_news = co_await follower_->news.wait(left, stop);
    if (!has_news) break;
    EventBatch batch = co_await offload(&follower_->lane, read_as_follower(stop));
    if (batch.more || batch.ended) follower_->news.notify();
    if (!batch.events.empty() || batch.ended) co_return batch;
    if (timeout != forever) left = timeout - std::chrono::floor<Duration>(steady_clock::now() - began);
  }
  co_return EventBatch();
}

}  // namespace sandmoat::host
