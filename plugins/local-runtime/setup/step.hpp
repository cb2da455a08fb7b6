#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

/// What `sandmoat setup` does as root. None of it weakens a sandbox's boundaries.
namespace sandmoat::local::setup {

/// One thing that the machine lacks.
struct Step {
  std::string description;  ///< Reads as a command, such as "give ann the new cgroup ...".
  std::function<void()> apply;
};
using Steps = std::vector<Step>;

/// Whom the machine is set up for.
struct Caller {
  uid_t uid = 0;
  pid_t shell = 0;  ///< The process that will start sandmoat. Cgroups are prepared where it is.
};

// Each of these adds the steps that are still needed, and changes nothing.
void plan_ids(uid_t uid, Steps& steps);
void plan_apparmor(const std::string& helper_dir, Steps& steps);
void plan_delegation(const Caller& caller, const std::string& helper_dir, Steps& steps);

/// Writes to a file that everyone may read, and makes it if need be. `how` is O_APPEND or O_TRUNC.
void write_public_file(const std::string& path, const std::string& text, int how);

}  // namespace sandmoat::local::setup
