#pragma once

#include "host/control/events.hpp"
#include "host/kept/output_log.hpp"
#include "host/sandbox/guest_client.hpp"

namespace sandmoat::host {

/// Keeps what one run on a server leaves behind. It never throws: what cannot be kept becomes a `results.lost` event.
class ResultKeeper {
 public:
  struct Parts {
    Kept& kept;
    core::Journal& journal;
    const core::CurrentPolicy& policy;
    MemoryBudget& memory;
  };

  ResultKeeper(const Parts& parts, const core::Run& run)
      : parts_(parts), project_(run.project), run_(run.id), output_(parts.kept, parts.memory, run) {}

  OutputLog& output() { return output_; }

  /// As `OutputLog::store`. It blocks.
  void store_output(bool last_try);

  /// Whether a caller has downloaded the artifacts as they are now.
  void set_collected(bool collected) { collected_ = collected; }

  /// For a run that has ended. It blocks.
  void keep_artifacts(const core::Run& run, GuestClient& guest);

 private:
  void note_loss(const char* kind, const Error& cause);

  Parts parts_;
  std::string project_;
  std::string run_;
  OutputLog output_;
  std::atomic<bool> collected_ = false;
  std::atomic<bool> has_lost_output_ = false;
};

}  // namespace sandmoat::host
