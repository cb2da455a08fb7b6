#include "host/control/caller.hpp"

#include <set>

#include <sandmoat/roles.hpp>

#include "core/prepared.hpp"

namespace sandmoat::host {
namespace {

bool has_role_in(const Caller& caller, AccessRole least, const std::string& project) {
  return std::ranges::any_of(caller.roles, [&](const RoleBinding& binding) {
    const auto names = [&](std::string_view name) { return std::ranges::count(binding.projects, name) > 0; };
    return binding.role == AccessRole::admin || (binding.role >= least && (names(project) || names(every_project)));
  });
}

// Keys have ids that start like this, and people are named in other ways.
std::string subject_for(const Caller& caller) { return caller.actor.starts_with("key-") ? "this key" : caller.actor; }

}  // namespace

bool Caller::is_admin() const { return std::ranges::count(roles, AccessRole::admin, &RoleBinding::role) > 0; }

bool Caller::reads_metrics() const {
  return is_admin() || std::ranges::count(roles, AccessRole::metrics, &RoleBinding::role) > 0;
}

bool Caller::sees(const std::string& project) const { return has_role_in(*this, AccessRole::viewer, project); }

// Every project shares what the host's own runs prepare.
bool Caller::works_in(const std::string& project) const {
  return project == core::host_project ? is_admin() : has_role_in(*this, AccessRole::member, project);
}

std::vector<std::string> Caller::named_projects() const {
  std::set<std::string> names;
  for (const RoleBinding& binding : roles) {
    if (is_project_role(binding.role)) names.insert(binding.projects.begin(), binding.projects.end());
  }
  return {names.begin(), names.end()};
}

std::string Caller::only_project() const {
  const std::vector<std::string> names = named_projects();
  return names.size() == 1 && !sees_all() ? names.front() : "";
}

std::string Caller::usual_project() const {
  require_some_project();
  if (works_in(core::default_name)) return core::default_name;
  std::vector<std::string> names = named_projects();
  const auto only_sees = [this](const std::string& name) { return !works_in(name); };
  if (!std::ranges::all_of(names, only_sees)) {
    std::erase_if(names, only_sees);
  } else if (sees(core::default_name)) {
    return core::default_name;
  }
  if (names.size() == 1) return names.front();
  throw Error(code::invalid, "name a project, since " + actor + " has several: " + join(names, ", "));
}

void Caller::require_some_project() const {
  if (sees_all() || !named_projects().empty()) return;
  if (reads_metrics())
    throw Error(code::forbidden, subject_for(*this) + " has the role metrics, which reads /metrics alone");
  throw Error(code::forbidden, "no rule gives " + actor + " a role");
}

void Caller::require_to_see(const std::string& project) const {
  require_some_project();
  if (sees(project)) return;
  const std::vector<std::string> names = named_projects();
  throw Error(code::forbidden, subject_for(*this) +
                                   (names.size() == 1 ? " is for the project " : " is for the projects ") +
                                   join(names, ", ") + " alone");
}

void Caller::require_to_work_in(const std::string& project) const {
  require_to_see(project);
  if (works_in(project)) return;
  throw Error(code::forbidden,
              subject_for(*this) + " has the role viewer in the project " + project + ", and only reads");
}

}  // namespace sandmoat::host
