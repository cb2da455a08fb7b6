#pragma once

#include "host/control/events.hpp"
#include "host/control/page.hpp"
#include "host/kept/output_log.hpp"

namespace sandmoat::host {

/// A command that a caller started, as its run's events tell of it. It outlives the sandbox.
struct CommandRecord {
  std::int64_t seq = 0;  ///< Of the event of its start. The cursor after it is the same.
  CommandStarted start;
  Time started_at;
  bool running = true;
  CommandFinished end;  ///< Its counts of bytes are those so far while it runs.
  std::optional<Time> ended_at;
  CommandOutput output;  ///< If that was asked for. Where nothing is kept, a stream starts at its end.
};

struct CommandQuery {
  PageRequest page;
  std::optional<ProcessId> process;
  bool with_output = false;
  std::array<std::uint64_t, 2> offsets{};  ///< By `Channel`. Output before them is left out.
};

}  // namespace sandmoat::host
