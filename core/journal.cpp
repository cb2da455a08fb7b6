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

bool Journal::record(const std::string& project, const std::string& run, std::vector<Note> notes,
                     const std::function<bool(std::span<Event>)>& write) {
  std::vector<Event> events;
  for (Note& note : notes) {
    Event& event = events.emplace_back(std::move(note.event));
    event.time = clock_.now();
    event.project = project;
    event.run = run;
  }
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

}  // namespace sandmoat::core
