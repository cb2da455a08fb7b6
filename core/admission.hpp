#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "core/run.hpp"

namespace sandmoat::core {

inline constexpr const char* default_name = "default";
inline constexpr std::chrono::hours longest_life{48};

/// Limits as a template, a request or a change gives them: any may be missing.
struct Limits {
  std::optional<std::int64_t> cpu_millis;
  std::optional<std::int64_t> memory;
  std::optional<std::int64_t> disk;
  std::optional<std::int64_t> pids;
  std::optional<Duration> deadline;
};

struct Template {
  std::string image;
  std::string harness;
  Environment env;
  Limits limits;
};

struct RunRequest {
  std::string project = default_name;
  std::string template_name = default_name;
  std::string task;
  std::string agent;
  Labels labels;
  Environment env;
  Limits limits;
  std::string actor;
};

/// What the operator allows. A reload replaces it whole.
struct Policy {
  std::map<std::string, Template> templates;
};

/// A run that may start, and the variables that its record leaves out.
struct Admitted {
  Run run;
  Environment env;
};

/// The resources of a sandbox from `base`, with `wanted` laid over it. Throws if the runtime cannot enforce them.
Resources resolve(const Limits& wanted, const Template& base, const Runtime& runtime);

/// Decides whether a run may start, and with what. Throws, naming the cause, if it may not.
Admitted admit(const RunRequest& request, const Policy& policy, const Runtime& runtime, Time now);

/// `run` as it is after `change`, in which a deadline counts from `now`. Throws if the change is not allowed.
Run amend(Run run, const Limits& change, const Runtime& runtime, Time now);

}  // namespace sandmoat::core
