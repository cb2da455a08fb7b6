#include "core/runs/updater.hpp"

#include "core/events.hpp"
#include "core/grants.hpp"
#include "core/rules.hpp"

namespace sandmoat::core {
namespace {

// Changes the hosts that `run` may reach, and those that it may not ask about again.
void change_hosts(Run& run, const Change& change, const Project& project, const Policy& policy) {
  if (change.allow) {
    std::vector<Rule> held = run.allow;
    held.insert(held.end(), run.template_allow.begin(), run.template_allow.end());
    require_allowed(*change.allow, project, held);
    run.allow = *change.allow;
  }
  if (change.credentials) set_credentials(run, *change.credentials, project, policy);
  if (change.allow || change.credentials) require_no_way_round(grants_of(run, policy));
  // A host may have got an entry while its question was open. That entry stands, as it may be a narrowed one.
  if (const Grants held = grants_of(run, policy); change.approved && !is_listed(*change.approved, held)) {
    const auto rule = rule_to_approve(*change.approved, project, held);
    if (!rule) throw above_ceiling("the host " + change.approved->text(), "allow", project);
    if (run.allow.size() >= max_entries) throw Error(code::too_large, "the run's allow-list has 1000 entries already");
    run.allow.push_back(*rule);
  }
  if (change.declined) run.declined.push_back(*change.declined);
}

}  // namespace

Project Updater::project_of(const Run& run) const {
  auto found = parts_.projects.find(run.project);
  if (!found) throw Error(code::forbidden, "the run's project no longer exists, so it cannot be changed");
  parts_.projects.require_not_replaced(run.project, run.id);
  return std::move(*found);
}

Run Updater::changed(const Run& before, const Change& change, const Project& project, Time now) const {
  const auto policy = parts_.policy.get();
  Run after = amend(before, change.limits, project, *policy, parts_.runtime, now);
  change_hosts(after, change, project, *policy);
  return after;
}

Run Updater::preview(const Run& before, const Change& change) const {
  return changed(before, change, project_of(before), parts_.clock.now());
}

Run Updater::update(const DrivenRun::Ptr& driven, const Change& change, const std::string& actor) const {
  RunWriter run(parts_.writing, driven);
  const Time now = parts_.clock.now();
  run.require_working(now);
  const Run before = run.record();
  Project project;
  Run after;
  run.unlocked([&] {
    project = project_of(before);
    after = changed(before, change, project, now);
  });
  if (after.resources != before.resources) resize(run, project, after.resources, now);
  RunUpdated updated{change};
  if (change.approved) updated.change.allow = after.allow;
  save_with_deadline(run, after, note_of(updated, actor));
  if (change.allow || change.credentials || change.approved || change.declined) parts_.callers.refresh(before.id);
  run->last_used = now;
  return after;
}

// Quotas count the record, so it must always cover what the sandbox has. It grows before the sandbox does, and shrinks
// after.
void Updater::resize(RunWriter& run, const Project& project, const Resources& wanted, Time now) const {
  const Run before = run.record();
  Run widest = before;
  widest.resources.cpu_millis = std::max(before.resources.cpu_millis, wanted.cpu_millis);
  widest.resources.memory = std::max(before.resources.memory, wanted.memory);
  run.save(widest, {}, within_quota(project, widest, before.resources, now));
  try {
    run.unlocked([&] {
      parts_.runtime.set_allowance(project.id, allowance_of(project, *parts_.policy.get()));
      parts_.runtime.resize(before.sandbox, wanted);
    });
  } catch (const std::exception&) {
    run.set_resources(before.resources);
    run.save(before);
    throw;
  }
  // Even if the next write fails, no later one may store the widest figures again.
  run.set_resources(wanted);
}

void Updater::save_with_deadline(RunWriter& run, const Run& after, Note note) const {
  const Time old_deadline = run.record().expires_at;
  const auto tell_runtime = [&](Time deadline) {
    run.unlocked([&] { parts_.sandboxes.set_deadline(after.sandbox, deadline); });
  };
  // While the store decides, the runtime keeps the later of the two deadlines.
  tell_runtime(std::max(old_deadline, after.expires_at));
  try {
    if (!run.record().ending) run.save(after, {std::move(note)});
    // The run may have ended while the store was busy, as at its old deadline. The caller must not count on a new one.
    if (run.record().ending) throw cannot_work(run.record());
  } catch (const std::exception&) {
    run.set_deadline(old_deadline);
    tell_runtime(old_deadline);
    throw;
  }
  tell_runtime(after.expires_at);
}

}  // namespace sandmoat::core
