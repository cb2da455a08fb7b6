#pragma once

#include <string>
#include <thread>

#include "core/runs.hpp"
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

/// What the commands and turns of one run work with.
struct RunContext {
  std::string project;
  std::string id;
  GuestClient& guest;
  core::Runs& runs;
  core::Journal& journal;
  core::Executor& executor;

  void record(core::Note note) const { journal.append(project, id, std::move(note)); }

  /// Repeats `step` while the store is down or full and the run goes on. The sandbox keeps its output meanwhile.
  void insist(const std::function<void()>& step) const {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
      try {
        return step();
      } catch (const Error& error) {
        const bool passing = error.code() == code::unavailable || error.code() == code::no_space;
        if (!passing || !runs.goes_on(id)) throw;
      }
    }
  }

  /// Records the end of a turn or command. `begun` says whether `begin_work` took it. Never throws.
  void conclude(const core::Note& note, bool begun) const {
    if (begun && runs.finish_work(id, note)) return;
    try {
      insist([&] { runs.record_finish(id, note); });
    } catch (const Error&) {
      runs.try_record(id, note);  // For the log.
    }
  }
};

}  // namespace sandmoat::host
