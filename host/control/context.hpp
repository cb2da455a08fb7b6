#pragma once

#include <string>
#include <thread>

#include "core/runs.hpp"
#include "host/async/workers.hpp"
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

  /// Repeats `step` while the store is down or full, and `wanted` holds.
  static void retry_while(const std::function<bool()>& wanted, const std::function<void()>& step) {
    while (true) {
      try {
        return step();
      } catch (const Error& error) {
        if (!core::is_transient(error) || !wanted()) throw;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
    }
  }

  /// Records the end of a turn or command. `begun` says whether `begin_work` took it. While the run goes on, it waits
  /// for the store. Never throws.
  void finish_work(const core::Note& note, bool begun) const {
    if (begun) runs.finish_work(id);
    const auto goes_on = [this] { return runs.goes_on(id); };
    const auto store = [&] { retry_while(goes_on, [&] { runs.record_finish(id, note); }); };
    // What is not stored here goes to the run's backlog, and the journal logs why it has to wait.
    if (!goes_on() || core::error_from(store)) runs.try_record(id, note);
  }
};

}  // namespace sandmoat::host
