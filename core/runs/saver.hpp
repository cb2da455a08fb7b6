#pragma once

#include "core/runs/writer.hpp"

namespace sandmoat::core {

/// How long a server keeps a sandbox whose files could not be saved, and how many it keeps for one project.
inline constexpr std::chrono::minutes failed_save_hold{30};
inline constexpr std::int64_t max_held_sandboxes = 10;

/// Saves the snapshot that a run wants at its end. That comes after the run is halted and revoked, so that stopping
/// waits for nothing, and before its sandbox is removed.
class Saver {
 public:
  struct Parts {
    Host& host;
    Workloads& workloads;
    RunTable& table;
    const RunWriter::Parts& writing;
  };
  explicit Saver(Parts parts) : parts_(parts) {}

  /// Replaces the name under which the run is to be saved, where an empty one saves nothing. After a failed save, it
  /// has that tried again. Throws if it comes too late.
  void rename(LockedRun& run, const std::string& name) const;
  [[nodiscard]] static bool may_save(const LockedRun& run);
  /// The job, which `Dispatcher` posts.
  void save(const DrivenRun::Ptr& driven) const;

 private:
  [[nodiscard]] bool may_hold_another(const Run& record) const;

  Parts parts_;
};

/// Throws unless the name is the one that the run had, for a run whose files are gone or are being saved.
void require_same_save(const Run& run, const std::string& name);

}  // namespace sandmoat::core
