#pragma once

#include "core/policy.hpp"
#include "core/run.hpp"

/// What a run may ask of the gateway and its harness, and what that comes to.
namespace sandmoat::core {

/// Whether `bounds` permit every request that `rule` does. Where that is hard to tell, the answer is no.
bool is_within(const Rule& rule, const std::vector<Rule>& bounds);

/// Throws, naming the entry, unless each of `allow` is within the project's ceiling or among `held`.
void require_allowed(const std::vector<Rule>& allow, const Project& project, const std::vector<Rule>& held);
/// Throws if a `tcp://` entry would let bytes past a narrowed entry or a credential for the same host and port.
void require_no_way_round(const Grants& grants);

/// A run whose hosts have been declined this often may ask about no more.
inline constexpr std::size_t max_declined = 100;
/// Whether any entry or credential is about this host and port.
bool is_listed(const HostPort& to, const Grants& grants);
/// The entry that an approval of this host adds to a run. Empty if the project's ceiling has no room for it.
std::optional<Rule> rule_to_approve(const HostPort& to, const Project& project, const Grants& held);

Error above_ceiling(const std::string& what, const std::string& key, const Project& project);

/// Throws unless the table `[SECTION.NAME]` `exists`, and its secret could be read. `kind` is the word for one.
void require_configured(const std::string& kind, const std::string& section, const std::string& name, bool exists,
                        const Policy& policy);

/// The same, and first that the project's ceiling has the name among those that are `permitted`.
void require_named(const std::string& kind, const std::string& name, const Project& project,
                   std::vector<std::string> Ceiling::* permitted, bool exists, const Policy& policy);

/// Throws unless the run's allow-list, model and budget can be given to it, beside its credentials.
void require_grantable(const Run& run, const Project& project, const Policy& policy);

/// The run's grants, with the secrets of its credentials and model as they are now, and with none of a service's.
/// One that has left the configuration is left out.
Grants grants_of(const Run& run, const Policy& policy);

/// The configured models that the project's runs may have.
std::vector<Model> models_for(const Project& project, const Policy& policy);

/// Throws unless the template's harness has every tool that `tools` names, and can hold back each that it restricts.
void require_enforceable(const ToolPolicy& tools, const Template& base, const Policy& policy);

/// The strictest that `tools` says of any of `names`. For `a:b:c` it may speak of that, `a:b`, `a` or
/// `*`, and the first of those counts. What it does not name is allowed.
ToolAction action_for(const ToolPolicy& tools, const std::vector<std::string>& names);

}  // namespace sandmoat::core
