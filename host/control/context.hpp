#pragma once

#include <string>

#include "core/runs.hpp"
#include "host/async/workers.hpp"
#include "host/control/events.hpp"
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

/// What the commands and turns of one run work with.
struct RunContext {
  std::string project;
  std::string id;
  GuestClient& guest;
  core::Runs& runs;
  core::Journal& journal;
  Workers& workers;

  void record(core::Note note) const { journal.append(project, id, std::move(note)); }
  core::Journal::Ticket defer(core::Note note) const { return journal.defer(project, id, std::move(note)); }

  /// Repeats `write` while the store is down or full, and the run goes on.
  Task<> retry_write(std::function<void()> write) const;
  /// Records the end of a turn or command. `begun` says whether `Runs::begin_work` took it. While the run goes on, it
  /// waits for the store. Never throws.
  Task<> finish_work(core::Note note, bool begun, bool succeeded) const;
};

/// Calls `visit` with every event that the query finds, page after page. Returns the cursor to go on from.
std::int64_t for_each_event(RunStore& store, EventQuery query, const std::function<void(const Event&)>& visit);

}  // namespace sandmoat::host
