#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace sandmoat::core {

/// What this host is doing with a run that it drives. The run's `State` is in the store, and callers see it. Its phase
/// is only in memory, and keeps the jobs that start it, take it over and remove it from overlapping.
///
/// Stopping is no phase, because it must wait for none: a run can get its ending, be halted and be revoked in any.
enum class Phase : std::uint8_t {
  admitting,   ///< `create` is storing it.
  start_due,   ///< It waits for a job to start it.
  starting,    ///< A job is starting it.
  attach_due,  ///< It was a dead host's, and waits for a job to connect to its sandbox.
  attaching,   ///< A job is connecting to its sandbox.
  resume_due,  ///< It waits for a job to pick up the work that the dead host left.
  resuming,    ///< A job is picking that work up.
  settled,     ///< It takes work. If it has an ending, it waits until it may be removed.
  saving,      ///< It has ended, and a job is saving its files as a snapshot.
  removing,    ///< A job is deleting its sandbox.
  finished,    ///< It is deleted, or was never stored.
  given_up,    ///< Another host took it over while this one was cut off.
};

// clang-format off
inline constexpr std::array phase_changes{
    std::pair{Phase::admitting,  Phase::start_due},
    std::pair{Phase::admitting,  Phase::finished},    // The store did not take it.
    std::pair{Phase::start_due,  Phase::starting},
    std::pair{Phase::start_due,  Phase::settled},     // It got an ending first.
    std::pair{Phase::starting,   Phase::start_due},   // It waits for its template, or for the gateways' caches.
    std::pair{Phase::starting,   Phase::settled},
    std::pair{Phase::attach_due, Phase::attaching},
    std::pair{Phase::attaching,  Phase::attach_due},  // The try failed.
    std::pair{Phase::attaching,  Phase::resume_due},
    std::pair{Phase::attaching,  Phase::settled},     // It cannot go on, and has an ending.
    std::pair{Phase::resume_due, Phase::resuming},
    std::pair{Phase::resuming,   Phase::resume_due},  // The try failed.
    std::pair{Phase::resuming,   Phase::settled},
    std::pair{Phase::settled,    Phase::saving},
    std::pair{Phase::saving,     Phase::settled},
    std::pair{Phase::settled,    Phase::removing},
    std::pair{Phase::removing,   Phase::settled},     // The try failed.
    std::pair{Phase::removing,   Phase::finished},
};
// clang-format on

/// Whether the run is no longer this host's to drive.
constexpr bool is_final(Phase phase) { return phase == Phase::finished || phase == Phase::given_up; }

constexpr bool is_takeover(Phase phase) {
  return phase == Phase::attach_due || phase == Phase::attaching || phase == Phase::resume_due ||
         phase == Phase::resuming;
}

/// Besides the changes in the table, a run can be given up in any phase that is not final.
constexpr bool may_change(Phase from, Phase to) {
  if (to == Phase::given_up) return !is_final(from);
  return std::ranges::find(phase_changes, std::pair{from, to}) != phase_changes.end();
}

/// How far this host has got with killing a run's processes.
enum class Halt : std::uint8_t {
  unreachable,  ///< This host has no connection to the sandbox that could have started any.
  not_tried,
  under_way,
  failed,
  done,
};

/// Whether a dead host may have left commands, turns or approvals that have no end in the run's events.
enum class Orphans : std::uint8_t { none, possible };

}  // namespace sandmoat::core
