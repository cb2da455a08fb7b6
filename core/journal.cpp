#include "core/journal.hpp"

#include "core/json.hpp"

namespace sandmoat::core {

Note::Note(std::string type, const Json& data, std::string actor, std::string turn)
    : event{.type = std::move(type),
            .turn = std::move(turn),
            .actor = std::move(actor),
            .origin = "host",
            .data = to_text(data)} {}

Note&& Note::claimed() && {
  event.origin = "sandbox";
  return std::move(*this);
}

std::vector<Event> Journal::stamp(const std::string& project, const std::string& run, std::vector<Note> notes) const {
  std::vector<Event> events;
  for (Note& note : notes) {
    Event& event = events.emplace_back(std::move(note.event));
    event.time = clock_.now();
    event.project = project;
    event.run = run;
  }
  return events;
}

void Journal::announce(const std::vector<Event>& events) const {
  for (const Event& event : events) observer_(event);
}

void Journal::insert(const Run& run, std::vector<Note> notes) {
  auto events = stamp(run.project, run.id, std::move(notes));
  store_.insert(to_record(run), events);
  announce(events);
}

bool Journal::update(const Run& run, std::vector<Note> notes) {
  auto events = stamp(run.project, run.id, std::move(notes));
  if (!store_.update(to_record(run), events)) return false;
  announce(events);
  return true;
}

void Journal::append(const std::string& project, const std::string& run, Note note) {
  auto events = stamp(project, run, {std::move(note)});
  store_.append(events);
  announce(events);
}

}  // namespace sandmoat::core
