#include "core/grants.hpp"

#include <sandmoat/grants.hpp>
#include <sandmoat/text.hpp>

#include "core/credentials.hpp"
#include "core/json.hpp"
#include "core/rules.hpp"
#include "core/services.hpp"

namespace sandmoat::core {
namespace {

constexpr std::array action_names{"allow", "ask", "deny"};

bool path_is_within(const std::string& pattern, const Rule& bound) {
  if (bound.paths.empty() || (pattern.find('*') == std::string::npos && permits_path(bound, pattern))) return true;
  return std::ranges::any_of(bound.paths, [&](const std::string& wider) {
    const std::size_t star = wider.find('*');
    return wider == pattern ||
           (wider.ends_with("**") && star + 2 == wider.size() && pattern.starts_with(wider.substr(0, star)));
  });
}

bool is_within(const Rule& rule, std::uint16_t port, const Rule& bound) {
  return covers(bound, {rule.host, port}) && (bound.tcp || !rule.tcp) &&
         (bound.methods.empty() || !rule.methods.empty()) && (bound.paths.empty() || !rule.paths.empty()) &&
         std::ranges::all_of(rule.methods, [&](const auto& method) { return permits_method(bound, method); }) &&
         std::ranges::all_of(rule.paths, [&](const auto& pattern) { return path_is_within(pattern, bound); });
}

// Checks `WORD:UPSTREAM` or `WORD:UPSTREAM:OPERATION`. False if WORD is no service's word for its upstreams.
bool check_upstream_tool(const std::string& name, const Policy& policy) {
  const auto [word, rest] = name_and_part(name);
  for (const auto& [route, wording] : policy.short_routes) {
    if (wording.upstream != word) continue;
    const auto [upstream, operation] = name_and_part(rest);
    // A model is given tools under names of these characters alone, so a rule with any other would never apply.
    if (rest.ends_with(':') ||
        lower(operation).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
      throw Error(code::invalid,
                  "in '" + name + "', write _ for all but letters, digits and dashes in the tool's name");
    }
    if (find_upstream(policy, route, upstream) == nullptr)
      require_configured(word, word + "s", upstream, false, policy);
    return true;
  }
  return false;
}

}  // namespace

void to_json(Json& name, ToolAction action) { name = action_names.at(static_cast<std::size_t>(action)); }

void from_json(const Json& name, ToolAction& action) {
  action = ToolAction::deny;
  for (const ToolAction known : {ToolAction::allow, ToolAction::ask}) {
    if (name == Json(known)) action = known;
  }
}

Error above_ceiling(const std::string& what, const std::string& key, const Project& project) {
  return {code::forbidden, what + " is not within `ceiling." + key + "` of the project " + project.id};
}

void require_configured(const std::string& kind, const std::string& section, const std::string& name, bool exists,
                        const Policy& policy) {
  const std::string table = section + "." + name;
  if (const auto cause = policy.unreadable.find(table); cause != policy.unreadable.end()) {
    throw Error(code::invalid, cause->second);
  }
  if (!exists) {
    throw Error(code::invalid, "there is no " + kind + " '" + name + "': the configuration has no `[" + table + "]`");
  }
}

// The ceiling comes first, so that a project cannot find out which names exist beyond it.
void require_named(const std::string& kind, const std::string& name, const Project& project,
                   std::vector<std::string> Ceiling::* permitted, bool exists, const Policy& policy) {
  if (project.ceiling && std::ranges::count(*project.ceiling.*permitted, name) == 0) {
    throw above_ceiling("the " + kind + " '" + name + "'", kind + "s", project);
  }
  require_configured(kind, kind + "s", name, exists, policy);
}

bool is_within(const Rule& rule, const std::vector<Rule>& bounds) {
  const auto on = [&](std::uint16_t port) {
    return std::ranges::any_of(bounds, [&](const Rule& bound) { return is_within(rule, port, bound); });
  };
  return rule.port == 0 ? on(80) && on(443) : on(rule.port);
}

void require_allowed(const std::vector<Rule>& allow, const Project& project, const std::vector<Rule>& held) {
  if (!project.ceiling) return;
  for (const Rule& rule : allow) {
    if (is_within(rule, project.ceiling->allow) || is_within(rule, held)) continue;
    throw above_ceiling("the entry for '" + entry_text(rule) + "'", "allow", project);
  }
}

void require_no_way_round(const Grants& grants) {
  for (const Rule& entry : grants.allow) {
    if (!entry.tcp) continue;
    const HostPort to{entry.host, entry.port};
    const auto refuse = [&](const std::string& guard) {
      throw Error(code::invalid, "'" + entry_text(entry) + "' cannot be granted, because " + to.text() + " also has " +
                                     guard + ", for which the gateway must read what is sent");
    };
    for (const Rule& other : grants.allow) {
      if (is_narrowed(other) && covers(other, to)) refuse("an entry with `methods` or `paths`");
    }
    for (const Credential& credential : grants.credentials) {
      if (std::ranges::any_of(credential.hosts, [&](const Rule& rule) { return covers(rule, to); })) {
        refuse("the credential '" + credential.name + "'");
      }
    }
    if (is_inspected(matcher(), grants.inspected, to)) refuse("a policy");
  }
}

bool is_listed(const HostPort& to, const Grants& grants) {
  const auto any_covers = [&](const std::vector<Rule>& rules) {
    return std::ranges::any_of(rules, [&](const Rule& rule) { return covers(rule, to); });
  };
  return any_covers(grants.allow) || std::ranges::any_of(grants.credentials, any_covers, &Credential::hosts);
}

std::optional<Rule> rule_to_approve(const HostPort& to, const Project& project, const Grants& held) {
  const Rule exact{to.host, to.port};
  const Rule usual{to.host};
  // An entry for both of the web's ports would undo a narrowed entry or a credential that the other one has.
  const bool both = covers(usual, to) && !is_listed({to.host, 80}, held) && !is_listed({to.host, 443}, held);
  for (const Rule& rule : {both ? usual : exact, exact}) {
    if (!project.ceiling || is_within(rule, project.ceiling->allow)) return rule;
  }
  return std::nullopt;
}

void require_grantable(const Run& run, const Project& project, const Policy& policy) {
  require_allowed(run.allow, project, run.template_allow);
  require_no_way_round(grants_of(run, policy));
  if (!run.model.empty()) {
    require_named("model", run.model, project, &Ceiling::models, policy.models.contains(run.model), policy);
  }
  if (project.quota.tokens_per_run && run.max_tokens > project.quota.tokens_per_run) {
    throw Error(code::over_quota, "`max_tokens` is more than the project " + project.id + "'s `tokens_per_run`");
  }
}

Grants grants_of(const Run& run, const Policy& policy) {
  Grants grants{.allow = run.template_allow, .services = without_secrets(run.services, policy)};
  grants.allow.insert(grants.allow.end(), run.allow.begin(), run.allow.end());
  grants.credentials = credentials_of(run, policy);
  if (policy.models.contains(run.model)) grants.models.push_back(policy.models.at(run.model));
  if (run.ask_hosts && run.declined.size() < max_declined) {
    grants.approval_timeout = policy.approval_timeout;
    grants.declined = run.declined;
  }
  grants.inspected = policy.inspected;
  grants.max_inspected_body = policy.max_inspected_body;
  return grants;
}

std::vector<Model> models_for(const Project& project, const Policy& policy) {
  std::vector<Model> models;
  for (const auto& [name, model] : policy.models) {
    if (!project.ceiling || std::ranges::count(project.ceiling->models, name) > 0) models.push_back(model);
  }
  return models;
}

void require_enforceable(const ToolPolicy& tools, const Template& base, const Policy& policy) {
  const std::string& harness = base.harness;
  const HarnessTraits traits = policy.harness_of(base);
  if (!tools.empty() && traits.tools.empty()) {
    throw Error(code::unsupported, "`tools` cannot be enforced: " + harness + " has no tool policy");
  }
  for (const auto& [name, action] : tools) {
    if (name == "*" || std::ranges::count(traits.tools, name) > 0) continue;
    const std::string family = name_and_part(name).first;
    if (std::ranges::count(traits.tools, family) > 0 && check_upstream_tool(name, policy)) continue;
    std::string known = "*";
    for (const auto& tool : traits.tools) known += ", " + tool;
    throw Error(code::invalid, harness + " has no tool '" + name + "'; a policy can name " + known);
  }
  for (const auto& [name, action] : tools) {
    if (action == ToolAction::allow) continue;
    for (const auto& [tool, reason] : traits.profile.unenforced) {
      const bool applies = name == "*" ? tool == "*" || !tools.contains(tool) : name_and_part(name).first == tool;
      if (!applies) continue;
      throw Error(code::unsupported, "the tool policy's entry for '" + name + "' cannot be enforced: " + reason);
    }
  }
}

ToolAction action_for(const ToolPolicy& tools, const std::vector<std::string>& names) {
  ToolAction strictest = names.empty() && !tools.empty() ? ToolAction::deny : ToolAction::allow;
  for (std::string name : names) {
    while (!tools.contains(name) && name.find(':') != std::string::npos) name.erase(name.rfind(':'));
    const auto entry = tools.find(tools.contains(name) ? name : "*");
    if (entry != tools.end()) strictest = std::max(strictest, entry->second);
  }
  return strictest;
}

}  // namespace sandmoat::core
