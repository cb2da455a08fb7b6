#include "host/control/project_handle.hpp"

#include <sandmoat/grants.hpp>

#include "host/control/parts.hpp"
#include "host/control/snapshot_steps.hpp"
#include "host/input/short_routes.hpp"

namespace sandmoat::host {
namespace {

// Only what a change adds is checked, since a template that is listed already may have left the configuration.
void require_templates(const core::Policy& policy, const core::Project& project, const core::Project& before) {
  if (!project.ceiling) return;
  for (const std::string& name : project.ceiling->templates) {
    if (!before.ceiling || std::ranges::count(before.ceiling->templates, name) == 0) core::find_template(policy, name);
  }
}

// The next project of this name would get what was left in a service, and snapshots would go with the project.
void require_no_data(const ControlParts& parts, const std::string& project, const std::string& subject,
                     const char* advice) {
  if (parts.kept.find({.project = project, .kind = snapshot_kind})) {
    throw Error(code::conflict, subject + " '" + project + "' still has a snapshot; " + advice);
  }
  const core::Services& services = parts.services;
  const auto holder = std::ranges::find_if(services, [&](const auto& one) { return one.second->holds_data(project); });
  if (holder == services.end()) return;
  throw Error(code::conflict, subject + " '" + project + "' still has data in /" + holder->first + "; " + advice);
}

}  // namespace

core::Project ProjectHandle::get() const { return parts_.projects.require(id_); }

Page<UsableTemplate> ProjectHandle::templates(const PageRequest& page) const {
  const core::Project project = get();
  const auto policy = parts_.policy.get();
  std::vector<UsableTemplate> usable;
  for (const auto& [name, base] : policy->templates) {
    if (core::may_use(project, name)) usable.push_back({name, base.harness});
  }
  return page_of(usable, page);
}

HttpResponse ProjectHandle::call_drive(const HttpRequest& request) const {
  const core::Project project = get();
  const auto policy = parts_.policy.get();
  if (!policy->services.contains(drive_route)) {
    throw Error(code::unsupported, "this host has no drive: add \"drive\" to `plugins.services`");
  }
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (!reads) require_to_work();
  ServiceGrant grant = drive_grant(!reads);
  if (!caller_.is_admin()) grant = core::admit_service(grant, project, *policy);

  const auto record = [&](const std::string& action, const std::string& refusal) {
    if (reads || !refusal.empty()) return;
    core::Note note = note_of(DriveChanged{action}, caller_.actor);
    note.event.cleanup = request.method == "DELETE";
    try {
      parts_.journal.append(project.id, "", note);
    } catch (const Error& error) {
      // A deletion is how a full disk gets room again, so it goes first and is recorded afterwards.
      if (request.method != "DELETE" || error.code() != code::no_space) throw;
      parts_.journal.defer(project.id, "", note);
    }
  };
  return core::call_service(parts_.services, *policy, project, "", grant, request, record);
}

Snapshot ProjectHandle::import_snapshot(const SnapshotRequest& request, Reader& tar,
                                        const std::stop_token& stop) const {
  require_to_work();
  parts_.kept.require_room(id_, 1);
  return parts_.snapshots().import(snapshot_for(id_, request, parts_.host.now()), tar, announced_by(caller_.actor),
                                   stop);
}

std::vector<std::string> Administration::service_names() const {
  const auto policy = parts_.policy.get();
  std::vector<std::string> names;
  for (const auto& [route, declared] : policy->services) names.push_back(service_name(route));
  return names;
}

core::Project Administration::create_project(const core::Project& project) const {
  require_templates(*parts_.policy.get(), project, {});
  // A project that was taken out of the configuration was never made to empty its drive.
  if (!parts_.projects.find(project.id) &&
      (!parts_.projects.own_runs({.project = project.id, .limit = 1}).empty() ||
       parts_.kept.find({.project = project.id}) || !parts_.store.projects().keys(project.id).empty())) {
    require_no_data(parts_, project.id, "an earlier project", "declare it in the configuration again to remove that");
  }
  return parts_.projects.create(project, actor_);
}

core::Project Administration::update_project(const std::string& id,
                                             const std::function<void(core::Project&)>& change) const {
  const auto checked_change = [&](core::Project& project) {
    const core::Project before = project;
    change(project);
    require_templates(*parts_.policy.get(), project, before);
  };
  return parts_.projects.update(id, checked_change, actor_);
}

void Administration::delete_project(const std::string& id) const {
  const core::Project project = parts_.projects.require(id);
  if (!project.declared && id != core::default_name) {
    require_no_data(parts_, id, "the project", "remove that first");
  }
  parts_.projects.remove(id, actor_);
}

core::Projects::NewKey Administration::create_key(const std::string& project, const std::string& name, AccessRole role,
                                                  std::optional<Time> expires_at) const {
  return parts_.projects.create_key(project, name, role, expires_at, actor_);
}

Page<KeyRecord> Administration::keys(const std::string& project, const PageRequest& page) const {
  // A project that was taken out of the configuration may have left keys, which can still be listed and revoked.
  const auto all = parts_.store.projects().keys(project);
  if (all.empty()) parts_.projects.require(project);
  return page_of(all, page);
}

void Administration::revoke_key(const std::string& project, const std::string& id) const {
  parts_.projects.revocations().revoke(project, id, actor_);
}

void Administration::start_drain(Duration timeout) const { parts_.runs.drainer().start(timeout, actor_); }

void Administration::cancel_drain() const { parts_.runs.drainer().cancel(actor_); }

core::DrainStatus Administration::drain_status() const { return parts_.runs.drainer().status(); }

}  // namespace sandmoat::host
