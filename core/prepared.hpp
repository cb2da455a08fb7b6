#pragma once

#include <future>
#include <string>

#include "core/policy.hpp"

/// To prepare a template is to build its image from a Containerfile, and to run its `setup`. Both are done once, in
/// runs that the host makes for itself, and are then cached.
namespace sandmoat::core {

/// The project of those runs. It is never found, so it has no keys.
inline constexpr const char* host_project = "sandmoat-prepare";

/// The longest that a sandbox may take to get the files of a snapshot or of a `setup`.
inline constexpr std::chrono::minutes restore_limit{30};

/// What the sandboxes of a template start from, beyond its image's name. Both are empty for most templates.
struct Prepared {
  std::string image_version;  ///< As in `SandboxSpec`.
  std::string setup;          ///< The id of what its `setup` left.
};

/// It has a value or a failure once the work is over. Each step of that has its own time limit.
using PendingPreparation = std::shared_future<Prepared>;

inline bool is_over(const PendingPreparation& pending) {
  return pending.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

inline bool needs_preparing(const Template& base) { return base.builds_image || !base.setup.scripts.empty(); }

/// The sandbox of a run that the host makes for itself.
struct OwnSandbox {
  Template base;
  Prepared prepared;
  SandboxUse use = SandboxUse::run;
};

}  // namespace sandmoat::core
