#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <sandmoat/store.hpp>

#include "core/run.hpp"

namespace sandmoat::core {

/// Something that happened, before the journal gives it a time and a number.
struct Note {
  Note(std::string type, const nlohmann::ordered_json& data, std::string actor = host_actor, std::string turn = "");
  /// Marks it as the sandbox's word, which the host did not see for itself.
  Note&& claimed() &&;

  Event event;
};

/// The one way to write events, and what goes with them. What it has stored, it then announces.
class Journal {
 public:
  using Observer = std::function<void(const Event&)>;
  Journal(RunStore& store, const Clock& clock, Observer observer)
      : store_(store), clock_(clock), observer_(std::move(observer)) {}

  void insert(const Run& run, std::vector<Note> notes, const Admission& admission);
  /// False if another host has taken the run over.
  [[nodiscard]] bool update(const Run& run, std::vector<Note> notes, const Admission& admission);
  void append(const std::string& project, const std::string& run, Note note);
  /// Has `write` store the notes along with a change of its own, and returns what that does: whether it wrote.
  bool record(const std::string& project, const std::string& run, std::vector<Note> notes,
              const std::function<bool(std::span<Event>)>& write);

 private:
  RunStore& store_;
  const Clock& clock_;
  Observer observer_;
};

}  // namespace sandmoat::core
