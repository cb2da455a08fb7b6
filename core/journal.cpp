#include "core/journal.hpp"

#include <atomic>

#include <sandmoat/random.hpp>

#include "core/json.hpp"
#include "core/ports.hpp"

namespace sandmoat::core {
namespace {

constexpr std::chrono::milliseconds backlog_retry_interval{250};
constexpr std::size_t events_per_flush = 500;

// The ids of one process grow and have one length, so that the store adds each beside the last in its index.
std::string new_event_id() {
  static const std::string prefix = random_name("");
  static std::atomic<std::uint64_t> next = 1'000'000'000'000;
  return prefix + std::to_string(next++);
}

}  // namespace

Note::Note(std::string type, const Json& data, std::string actor, std::string turn)
    : Note(encoded(std::move(type), to_text(data), std::move(actor), std::move(turn))) {}

Note Note::encoded(std::string type, std::string data, std::string actor, std::string turn) {
  Note note(Event{.type = std::move(type),
                  .turn = std::move(turn),
                  .actor = std::move(actor),
                  .origin = "host",
                  .data = std::move(data)});
  note.event.id = new_event_id();
  return note;
}

Note&& Note::from_sandbox() && {
  event.origin = "sandbox";
  return std::move(*this);
}

// A job that never ran may still have a backlog, whose events hold room in this object.
Journal::~Journal() {
  for (const auto& [run, backlog] : backlogs_) backlog->events.clear();
}

Event Journal::stamp(const std::string& project, const std::string& run, Note note) const {
  Event event = std::move(note.event);
  event.time = host_.now();
  event.project = project;
  event.run = run;
  return event;
}

bool Journal::record(const std::string& project, const std::string& run, std::vector<Note> notes, const Write& write) {
  std::vector<Event> events;
  events.reserve(notes.size());
  for (Note& note : notes) events.push_back(stamp(project, run, std::move(note)));
  // The backlog goes in the same write, since a full store may take a run's end and refuse ordinary events.
  const auto backlog = backlog_of(run);
  return backlog ? write_behind(run, *backlog, max_deferred_events, std::move(events), write)
                 : write_and_announce(events, write);
}

bool Journal::write_and_announce(std::span<Event> events, const Write& write) {
  if (!write(events)) return false;
  for (const Event& event : events) observer_(event);
  return true;
}

void Journal::insert(const Run& run, std::vector<Note> notes, const Admission& admission) {
  record(run.project, run.id, std::move(notes), [&](std::span<Event> events) {
    store_.insert(to_record(run), events, admission);
    return true;
  });
}

bool Journal::update(const Run& run, std::vector<Note> notes, const Admission& admission) {
  return record(run.project, run.id, std::move(notes),
                [&](std::span<Event> events) { return store_.update(to_record(run), events, admission); });
}

void Journal::append(const std::string& project, const std::string& run, Note note) {
  record(project, run, {std::move(note)}, [&](std::span<Event> events) {
    store_.append(events);
    return true;
  });
}

Journal::Ticket Journal::defer(const std::string& project, const std::string& run, Note note) {
  Event event = stamp(project, run, std::move(note));
  const std::scoped_lock lock(mutex_);
  auto place = places_.try_take(project, 1);
  auto room = bytes_.try_take(project, std::ssize(event.data));
  if (!place || !room) {
    report_loss(event, "too many others are waiting for the store");
    return nullptr;
  }
  ++deferred_events_;
  std::shared_ptr<Backlog>& backlog = backlogs_[run];
  if (!backlog) {
    backlog = std::make_shared<Backlog>();
    backlog->project = project;
  }
  Ticket ticket = std::make_shared<Receipt>();
  backlog->events.push_back({std::move(event), ticket, std::move(*place), std::move(*room)});
  post_flush(run, backlog);
  return ticket;
}

bool Journal::await_stored(const Ticket& ticket, Duration limit, const std::stop_token& stop) {
  if (!ticket) return false;
  std::unique_lock lock(mutex_);
  executor_.wait(lock, ticket->settled, limit, [&] { return ticket->outcome != Outcome::waiting; }, stop);
  return ticket->outcome == Outcome::stored;
}

void Journal::tick() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [run, backlog] : backlogs_) {
    if (backlog->retry_at <= host_.now()) post_flush(run, backlog);
  }
}

std::size_t Journal::deferred() {
  const std::scoped_lock lock(mutex_);
  return deferred_events_;
}

std::shared_ptr<Journal::Backlog> Journal::backlog_of(const std::string& run) {
  const std::scoped_lock lock(mutex_);
  const auto found = backlogs_.find(run);
  return found == backlogs_.end() ? nullptr : found->second;
}

void Journal::post_flush(const std::string& run, const std::shared_ptr<Backlog>& backlog) {
  if (std::exchange(backlog->posted, true)) return;
  executor_.post(Job::record, backlog->project, [this, run, backlog] { flush(run, *backlog); });
}

// Stores the backlog until it is empty, or leaves it to `tick` if the store cannot take it now.
void Journal::flush(const std::string& run, Backlog& backlog) {
  std::unique_lock lock(mutex_);
  while (!backlog.events.empty()) {
    lock.unlock();
    const auto failure = error_from([&] {
      write_behind(run, backlog, events_per_flush, {}, [&](std::span<Event> events) {
        if (!events.empty()) store_.append(events);
        return true;
      });
    });
    lock.lock();
    if (!failure) continue;
    if (is_transient(*failure) || backlog.writing) {
      if (!backlog.retry_at) host_.log(LogLevel::warning, run + ": its events wait for the store: " + failure->what());
      backlog.retry_at = host_.now() + backlog_retry_interval;
      backlog.posted = false;
      return;
    }
    // Keeping what the store will never take would fail every later write of the run, and so the run's end.
    const std::size_t count = std::min(backlog.events.size(), events_per_flush);
    for (std::size_t i = 0; i < count; ++i) report_loss(backlog.events[i].event, failure->what());
    shorten(run, backlog, count, Outcome::dropped);
  }
}

// Writes the first `most` events of the backlog and then `events`, all or none.
bool Journal::write_behind(const std::string& run, Backlog& backlog, std::size_t most, std::vector<Event> events,
                           const Write& write) {
  std::unique_lock lock(mutex_);
  if (!executor_.wait(lock, backlog.changed, write_queue_timeout, [&] { return !backlog.writing; }, {})) {
    throw store_is_stalled();
  }
  const std::size_t count = std::min(backlog.events.size(), most);
  events.insert(events.begin(), count, Event());
  for (std::size_t i = 0; i < count; ++i) events[i] = backlog.events[i].event;
  backlog.writing = true;
  lock.unlock();
  const auto finish = [&](bool stored) {
    lock.lock();
    backlog.writing = false;
    shorten(run, backlog, stored ? count : 0, Outcome::stored);
    return stored;
  };
  try {
    return finish(write_and_announce(events, write));
  } catch (...) {
    finish(false);
    throw;
  }
}

void Journal::shorten(const std::string& run, Backlog& backlog, std::size_t count, Outcome outcome) {
  for (std::size_t i = 0; i < count; ++i) {
    --deferred_events_;
    const Ticket& ticket = backlog.events.front().ticket;
    ticket->outcome = outcome;
    ticket->settled.notify_all();
    backlog.events.pop_front();
  }
  if (count > 0 && backlog.events.empty()) backlogs_.erase(run);
  backlog.changed.notify_all();
}

void Journal::report_loss(const Event& event, const std::string& cause) {
  host_.log(LogLevel::error, event.run + ": a `" + event.type + "` event is lost: " + cause);
}

}  // namespace sandmoat::core
