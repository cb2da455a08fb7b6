#pragma once

#include <string>

#include "core/credentials.hpp"
#include "core/prepared.hpp"
#include "core/run.hpp"

namespace sandmoat::core {

struct RunRequest {
  std::string id;  ///< Empty for a new one.
  std::string project = default_name;
  std::string template_name = default_name;
  std::string harness;  ///< In place of the template's. Empty for none.
  std::string task;
  std::string agent;
  Labels labels;
  Environment env;
  Limits limits;
  std::vector<Rule> allow;
  bool ask_hosts = false;
  CredentialRequest credentials;
  std::string model;
  std::optional<std::int64_t> max_tokens;
  ServiceGrants services;
  ToolPolicy tools;
  StartingPoint from;
  std::string save;  ///< The name of the snapshot to save at its end.
  std::string actor;
  /// Sees the run once it is within its ceiling, and before it is stored. If it throws, no run is made.
  std::function<void(const Run&)> last_check;
  std::optional<OwnSandbox> own;  ///< For the host alone. It stands in for the template and the project.
};

/// What a caller changes in a living run.
struct Change {
  Limits limits;
  std::optional<std::vector<Rule>> allow;
  std::optional<CredentialRequest> credentials;
  // The answer about a host that the run asked for.
  std::optional<HostPort> approved;
  std::optional<HostPort> declined;
};

/// Whether the project's ceiling has the template.
bool may_use(const Project& project, const std::string& template_name);

/// Changes whenever a sandbox that was built from `base` could not stand for one that is built now.
std::string fingerprint(const Template& base, const Prepared& prepared, const Project& project, const Policy& policy);

Allowance allowance_of(const Project& project, const Policy& policy);

/// What a sandbox of the project's that is built from `base` is made of, but for its name, labels and resources.
SandboxSpec spec_for(const Template& base, const Prepared& prepared, const Project& project, const Policy& policy);

const Template& find_template(const Policy& policy, const std::string& name);

/// The configured name of the harness that a caller asks for. Throws unless a template of the project's has it.
std::string find_harness(const std::string& wanted, const Project& project, const Policy& policy);

/// Decides whether a run may start within its project's ceiling, and with what. Throws, naming the cause, if not.
Run admit(const RunRequest& request, const Project& project, const Policy& policy, const Runtime& runtime, Time now);

/// `run` as it is after `change`, in which a deadline counts from `now`. Throws if the change is not allowed.
Run amend(Run run, const Limits& change, const Project& project, const Policy& policy, const Runtime& runtime,
          Time now);

/// The condition under which `run` may be stored: as a new one, or as one that had the resources `before`.
Admission within_quota(const Project& project, const Run& run, const std::optional<Resources>& before, Time now);

}  // namespace sandmoat::core
