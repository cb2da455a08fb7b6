#pragma once

#include <functional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/store.hpp>

#include "core/run.hpp"

namespace sandmoat::core {

/// Something that happened to a run, before the journal gives it a time and a number.
struct Note {
  Note(std::string type, const nlohmann::ordered_json& data, std::string actor = host_actor, std::string turn = "");
  /// Marks it as the sandbox's word, which the host did not see for itself.
  Note&& claimed() &&;

  Event event;
};

/// The one way to write runs and events. What it has stored, it then announces.
class Journal {
 public:
  using Observer = std::function<void(const Event&)>;
  Journal(RunStore& store, const Clock& clock, Observer observer)
      : store_(store), clock_(clock), observer_(std::move(observer)) {}

  void insert(const Run& run, std::vector<Note> notes);
  /// False if another host has taken the run over.
  [[nodiscard]] bool update(const Run& run, std::vector<Note> notes);
  void append(const std::string& project, const std::string& run, Note note);

 private:
  [[nodiscard]] std::vector<Event> stamp(const std::string& project, const std::string& run,
                                         std::vector<Note> notes) const;
  void announce(const std::vector<Event>& events) const;

  RunStore& store_;
  const Clock& clock_;
  Observer observer_;
};

}  // namespace sandmoat::core
