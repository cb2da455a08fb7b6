#pragma once

#include <functional>
#include <string>
#include <vector>

#include "host/control/turns.hpp"

namespace sandmoat::host {

/// An orphan is a command, turn or approval whose host died before it recorded an end. This reads a run's events, and
/// records the ends that are missing. Each call may be repeated.
class Orphans {
 public:
  Orphans(RunStore& store, core::Journal& journal, const core::Run& run)
      : store_(store), journal_(journal), run_(run) {}

  /// Denies the approvals, and completes each turn as interrupted, with its text so far.
  void close_turns() const {
    for (const Orphan& approval : find("approval.requested", "approval.resolved", "approval")) {
      record({"approval.resolved", resolution(approval.id, false, "interrupted", ""), core::host_actor, approval.turn});
    }
    for (const Orphan& turn : find("turn.queued", "turn.completed", nullptr)) {
      record(turn_completed(turn.id, {TurnResult::Status::interrupted, text_of(turn.id), cause}, false));
    }
  }

  /// Only for a run whose sandbox is gone. In any other, the commands go on.
  void close_commands() const {
    for (const Orphan& command : find("command.started", "command.finished", "process")) {
      record({"command.finished",
              {{"process", command.id}, {"exit_code", nullptr}, {"timed_out", false}, {"error", cause}}});
    }
  }

 private:
  static constexpr const char* cause = "its host died";

  struct Orphan {
    std::string id;
    std::string turn;
  };

  // What has a `start` event and no `end`, oldest first. `member` names the id in their data, or is null for a turn.
  std::vector<Orphan> find(const char* start, const char* end, const char* member) const {
    std::vector<Orphan> open;
    for_each({.run = run_.id, .types = {start, end}}, [&](const Event& event) {
      const std::string id = member == nullptr ? event.turn : Json::parse(event.data).at(member).get<std::string>();
      std::erase_if(open, [&](const Orphan& orphan) { return orphan.id == id; });
      if (event.type == start) open.push_back({id, event.turn});
    });
    return open;
  }

  [[nodiscard]] std::string text_of(const std::string& turn) const {
    TextSoFar so_far;
    for_each({.run = run_.id, .turn = turn, .types = {"message.delta", "message"}}, [&](const Event& event) {
      const std::string text = Json::parse(event.data).at("text");
      if (event.type == "message") {
        so_far.add_message(text);
      } else {
        so_far.add_delta(text);
      }
    });
    return so_far.text();
  }

  void for_each(EventQuery query, const std::function<void(const Event&)>& visit) const {
    for (auto page = store_.events(query).events; !page.empty(); page = store_.events(query).events) {
      for (const Event& event : page) visit(event);
      query.after = page.back().seq;
    }
  }

  void record(core::Note note) const { journal_.append(run_.project, run_.id, std::move(note)); }

  RunStore& store_;
  core::Journal& journal_;
  const core::Run& run_;
};

}  // namespace sandmoat::host
