#include "core/pool.hpp"

#include <sandmoat/random.hpp>

#include "core/admission.hpp"
#include "core/events.hpp"
#include "core/grants.hpp"

namespace sandmoat::core {
namespace {

constexpr std::chrono::seconds longest_backoff{60};
// A sandbox that dies sooner counts as one that did not start, and a failure is forgotten when one lasts this long.
constexpr std::chrono::seconds proving_time{10};
// Filling must leave the machine to the runs that are starting.
constexpr std::int64_t max_filling = 4;

RunState after_removal() { return RunState::pooled().after(Step::remove, false); }

}  // namespace

std::optional<Pool::Warm> Pool::take(const Run& run, const std::string& built_from) {
  const bool resizable = !parts_.policy->remote;
  const std::scoped_lock lock(mutex_);
  Member* oldest = nullptr;
  for (auto& [name, member] : members_) {
    const Resources& has = member.warm.resources;
    const bool fits = member.phase == Phase::ready && member.key == Key(run.project, run.template_name) &&
                      member.built_from == built_from && has.disk == run.resources.disk &&
                      has.pids == run.resources.pids && (resizable || has == run.resources);
    if (fits && (oldest == nullptr || member.since < oldest->since)) oldest = &member;
  }
  if (oldest == nullptr) return std::nullopt;
  oldest->phase = Phase::taken;
  return oldest->warm;
}

void Pool::hand_over(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  members_.erase(name);
}

void Pool::put_back(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  members_.at(name).phase = Phase::ready;
}

bool Pool::owns(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return members_.contains(name);
}

void Pool::tick() {
  const std::scoped_lock lock(mutex_);
  const auto policy = parts_.policy.get();
  const bool in_use = policy->pool.size > 0 || !groups_.empty() || !members_.empty();
  // Nothing announces that a project has changed in the store, so the plan is also made anew every second.
  if (!in_use || plan_posted_) return;
  if (policy == planned_ && parts_.host.now() < plan_at_) return restock();
  plan_posted_ = true;
  parts_.executor.post(Job::record, "", [this] {
    attempt(parts_.host, "the pool", [this] { plan(); });
    const std::scoped_lock planned(mutex_);
    plan_posted_ = false;
    plan_at_ = parts_.host.now() + std::chrono::seconds(1);
    restock();
  });
}

void Pool::shutdown() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  groups_.clear();
  restock();
}

void Pool::pause() {
  const std::scoped_lock lock(mutex_);
  paused_ = true;
  groups_.clear();
  restock();
}

void Pool::resume() {
  const std::scoped_lock lock(mutex_);
  paused_ = false;
  plan_at_ = Time();
}

void Pool::plan() {
  const std::scoped_lock one_at_a_time(planning_);
  const auto policy = parts_.policy.get();
  std::map<Key, Group> groups;
  for (const auto& id : policy->pool.size > 0 ? policy->pool.projects : std::vector<std::string>()) {
    const auto project = parts_.projects.find(id);
    for (const auto& [name, base] : policy->templates) {
      if (project && !may_use(*project, name)) continue;
      Group& group = groups[{id, name}] = {.size = policy->pool.size};
      try {
        if (!project) throw Error(code::not_found, "there is no project '" + id + "'");
        if (needs_preparing(base)) {
          const PendingPreparation pending = parts_.workloads.prepare(name, base, true);
          if (!is_over(pending)) continue;
          group.prepared = pending.get();
          group.start_limit += base.setup.timeout + restore_limit;
        }
        group.spec = spec_for(base, group.prepared, *project, *policy);
        group.spec.resources =
            admit({.id = "plan", .template_name = name}, *project, *policy, parts_.runtime, Time()).resources;
        group.built_from = fingerprint(base, group.prepared, *project, *policy);
        group.models = models_for(*project, *policy);
      } catch (const Error& error) {
        group.error = error.what();
      }
    }
  }
  const std::scoped_lock lock(mutex_);
  if (stopping_ || paused_) return;
  for (auto& [key, group] : groups) {
    const Group& before = groups_[key];
    if (!group.error.empty() && group.error != before.error) warn(key, group.error);
    if (group.built_from.empty() || before.built_from != group.built_from ||
        before.spec.resources != group.spec.resources) {
      continue;
    }
    std::tie(group.failures, group.retry_at, group.error) = std::tie(before.failures, before.retry_at, before.error);
  }
  groups_ = std::move(groups);
  planned_ = policy;
}

// Null if the pool no longer wants a sandbox like this one.
Pool::Group* Pool::group_of(const Member& member) {
  const auto found = groups_.find(member.key);
  const bool current = found != groups_.end() && found->second.built_from == member.built_from &&
                       found->second.spec.resources == member.warm.resources;
  return current ? &found->second : nullptr;
}

void Pool::restock() {
  const Time now = parts_.host.now();
  std::map<Key, std::int64_t> stock;
  std::map<Key, std::int64_t> filling;
  std::int64_t all_filling = 0;
  for (auto at = members_.begin(); at != members_.end();) {
    Member& member = at->second;
    Group* group = group_of(member);
    const bool current = group != nullptr;
    const bool wanted = current && ++stock[member.key] <= group->size;
    if (member.phase == Phase::starting) {
      ++all_filling;
      ++filling[member.key];
      if (!current || now >= member.since + group->start_limit) member.starting.request_stop();
    } else if (member.phase == Phase::ready && !wanted) {
      at = discard(at, current || !groups_.contains(member.key) ? "not_wanted" : "template_changed");
      continue;
    } else if (wanted && now >= member.since + proving_time && member.since >= group->retry_at) {
      group->failures = 0;
    }
    ++at;
  }

  for (const auto& [key, group] : groups_) {
    if (group.built_from.empty()) continue;
    // A template that has been failing is tried with one sandbox at a time.
    while (stock[key] < group.size && now >= group.retry_at && all_filling < max_filling &&
           (group.failures == 0 || filling[key] == 0)) {
      const std::string name = random_name("pool-");
      const Member& member = members_[name] = {.key = key,
                                               .built_from = group.built_from,
                                               .since = now,
                                               .warm = {.name = name, .resources = group.spec.resources}};
      parts_.executor.post(Job::start, key.first, [this, member, wanted = group, policy = planned_] {
        fill(member.warm.name, member.key, *policy, wanted, member.starting.get_token());
      });
      ++stock[key];
      ++filling[key];
      ++all_filling;
    }
  }
}

void Pool::fill(const std::string& name, const Key& key, const Policy& policy, const Group& wanted,
                const std::stop_token& stop) {
  std::string gateway;
  const auto failure = error_from([&] {
    const Template& base = find_template(policy, key.second);
    SandboxSpec spec = wanted.spec;
    spec.name = name;
    spec.labels = {{"template", key.second}};
    parts_.store.runs().reserve({name, parts_.host_id, key.first, key.second});
    const Sandbox sandbox = parts_.runtime.create(spec, stop);
    gateway = sandbox.gateway;
    parts_.workloads.warm(sandbox, base, wanted.prepared, wanted.models, true, stop);
    note(key, name, RunState::pooled(), "");
  });
  const std::scoped_lock lock(mutex_);
  const auto member = members_.find(name);
  if (failure || stop.stop_requested()) {
    back_off(member->second,
             failure ? std::string("it did not start: ") + failure->what() : "it did not start in time");
    discard(member, group_of(member->second) != nullptr ? "start_failed" : "not_wanted");
    return;
  }
  member->second.phase = Phase::ready;
  member->second.since = parts_.host.now();
  member->second.warm.gateway = gateway;
  if (Group* group = group_of(member->second)) group->error.clear();
  if (stopping_) discard(member, "not_wanted");
}

void Pool::lost(const Loss& loss) {
  const std::scoped_lock lock(mutex_);
  const auto member = members_.find(loss.sandbox);
  if (member == members_.end()) return;
  if (member->second.phase == Phase::starting) member->second.starting.request_stop();
  if (member->second.phase != Phase::ready) return;  // If it is taken, the claim's checks find it dead.
  if (parts_.host.now() < member->second.since + proving_time) back_off(member->second, loss.detail);
  discard(member, loss.reason);
}

void Pool::back_off(const Member& member, const std::string& error) {
  if (group_of(member) == nullptr) return;
  Group& group = groups_.at(member.key);
  const Time now = parts_.host.now();
  group.error = error;
  if (now < group.retry_at) return;  // Sandboxes that fail together count once.
  group.retry_at = now + std::min<Duration>(std::chrono::seconds(1 << std::min(group.failures++, 6)), longest_backoff);
  warn(member.key, error);
}

void Pool::warn(const Key& key, const std::string& error) {
  parts_.host.log(LogLevel::warning, "the pool of " + key.first + "/" + key.second + ": " + error);
}

// If removing it fails, it is no longer the pool's, and so `reconcile` tries again.
Pool::Members::iterator Pool::discard(Members::iterator member, const std::string& reason) {
  parts_.executor.post(Job::removal, member->second.key.first,
                       [this, name = member->first, key = member->second.key, reason] {
                         attempt(parts_.host, name, [&] {
                           parts_.sandboxes.destroy(name);
                           note(key, name, after_removal(), reason);
                           parts_.store.runs().unreserve({name});
                         });
                       });
  return members_.erase(member);
}

void Pool::note_orphan(const Reservation& reservation) {
  note({reservation.project, reservation.template_name}, reservation.sandbox, after_removal(), end_reason::host_lost);
}

void Pool::note(const Key& key, const std::string& name, RunState state, const std::string& reason) {
  parts_.journal.append(key.first, "", note_of(PoolStateEntered{name, key.second, state, reason}));
}

std::vector<Pool::Status> Pool::status() {
  attempt(parts_.host, "the pool", [this] { plan(); });
  const std::scoped_lock lock(mutex_);
  std::vector<Status> all;
  for (const auto& [key, group] : groups_) {
    Status& status = all.emplace_back(Status{key.first, key.second, group.size, 0, group.error});
    for (const auto& [name, member] : members_) {
      if (member.phase == Phase::ready && group_of(member) == &group) ++status.ready;
    }
  }
  return all;
}

std::int64_t Pool::ready() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(members_, [&](const auto& entry) {
    return entry.second.phase == Phase::ready && group_of(entry.second) != nullptr;
  });
}

}  // namespace sandmoat::core
