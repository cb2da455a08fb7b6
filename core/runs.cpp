#include "core/runs.hpp"

#include "core/grants.hpp"
#include "core/json.hpp"

namespace sandmoat::core {

namespace {

Note change_note(const Change& change, const std::string& actor) {
  Json limits = Json::object();
  if (change.limits.cpu_millis) limits["cpu"] = thousandths(*change.limits.cpu_millis);
  if (change.limits.memory) limits["memory"] = *change.limits.memory;
  if (change.limits.deadline) limits["deadline"] = thousandths(change.limits.deadline->count());
  Json data{{"limits", limits}};
  if (change.allow) data["allow"] = rules_as<Json>(*change.allow);
  return {"run.updated", data, actor};
}

}  // namespace

Note state_note(const Run& run, const std::string& actor) {
  Json data{{"state", name_of(run.state)}};
  if (run.ending && has_ended(run.state)) data["end_reason"] = run.ending->reason;
  return {"state", data, actor};
}

Error held_elsewhere(const Run& run) {
  return {code::conflict, "the run " + run.id + " is driven by another host, such as the `sandmoat run` that made it"};
}

std::optional<Run> Runs::find(const std::string& id) {
  const auto record = parts_.store.runs().find(id);
  if (!record) return std::nullopt;
  return from_record(*record);
}

Run Runs::driven(const std::string& id) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  return handle->run;
}

bool Runs::drives(const std::string& id) {
  const Handle handle = held(id);
  if (!handle) return false;
  const std::scoped_lock lock(handle->mutex);
  return !handle->attaching;
}

std::shared_ptr<void> Runs::use(const std::string& id) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  ++handle->users;
  return {nullptr, [this, handle](void* /*nothing*/) {
            const std::scoped_lock done(handle->mutex);
            --handle->users;
            handle->last_used = parts_.host.now();
          }};
}

Run Runs::update(const std::string& id, const Change& change, const std::string& actor) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  require_working(*handle);
  const Run before = handle->run;
  const Time now = parts_.host.now();
  const auto found = projects_.find(before.project);
  if (!found) throw Error(code::forbidden, "the run's project no longer exists, so it cannot be changed");
  projects_.require_not_replaced(before.project, id);
  const Project& project = *found;
  Run after = amend(before, change.limits, project, *parts_.policy.get(), parts_.runtime, now);
  if (change.allow) {
    std::vector<Rule> held = before.allow;
    held.insert(held.end(), before.template_allow.begin(), before.template_allow.end());
    require_allowed(*change.allow, project, held);
    after.allow = *change.allow;
  }

  // The record always covers what the sandbox has, since quotas count the record. So it grows first and shrinks last.
  if (after.resources != before.resources) {
    Run widest = before;
    widest.resources.cpu_millis = std::max(before.resources.cpu_millis, after.resources.cpu_millis);
    widest.resources.memory = std::max(before.resources.memory, after.resources.memory);
    commit(*handle, widest, {}, within_quota(project, widest, before.resources, now));
    try {
      parts_.runtime.set_allowance(project.id, allowance_of(project, *parts_.policy.get()));
      parts_.runtime.resize(before.sandbox, after.resources);
    } catch (const std::exception&) {
      handle->run = before;
      commit(*handle, before, {});
      throw;
    }
    handle->run.resources = after.resources;  // Whatever becomes of the next write, no later one may widen it again.
  }
  commit(*handle, after, {change_note(change, actor)});
  if (change.allow) callers_.refresh(id);
  handle->last_used = now;
  return after;
}

void Runs::begin_work(const std::string& id, Note note) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  require_working(*handle);
  if (handle->run.state == State::running) {
    parts_.journal.append(handle->run.project, id, std::move(note));
  } else {
    advance(*handle, Step::begin_work, {std::move(note)});
  }
  ++handle->work;
}

bool Runs::finish_work(const std::string& id, const Note& note) {
  if (const Handle handle = held(id)) {
    const std::scoped_lock lock(handle->mutex);
    handle->last_used = parts_.host.now();
    --handle->work;
  }
  return parts_.attempt(id, [&] { record_finish(id, note); });
}

void Runs::record_finish(const std::string& id, Note note) {
  const Handle handle = held(id);
  if (!handle) return;
  const std::scoped_lock lock(handle->mutex);
  if (handle->work == 0 && !handle->run.ending && handle->run.state == State::running) {
    advance(*handle, Step::finish_work, {std::move(note)});
  } else {
    parts_.journal.append(handle->run.project, id, std::move(note));
  }
}

bool Runs::goes_on(const std::string& id) {
  const Handle handle = held(id);
  if (const std::scoped_lock lock(mutex_); !handle || stopping_) return false;
  const std::scoped_lock lock(handle->mutex);
  return !handle->run.ending;
}

void Runs::try_record(const std::string& id, Note note) {
  parts_.attempt(id, [&] { parts_.journal.append(driven(id).project, id, std::move(note)); });
}

void Runs::require_working(const Held& held) const {
  if (held.run.ending || !takes_work(held.run.state)) throw cannot_work(held.run);
  if (held.attaching) throw Error(code::run_not_ready, "the run " + held.run.id + " is being taken over");
  if (parts_.host.now() >= held.run.expires_at) {
    throw Error(code::run_ended, "the run " + held.run.id + " has passed its deadline");
  }
}

void Runs::advance(Held& held, Step step, std::vector<Note> notes) { advance(held, held.run, step, std::move(notes)); }

void Runs::advance(Held& held, Run next, Step step, std::vector<Note> notes) {
  if (next.ending && step != Step::end && step != Step::remove) throw cannot_work(next);
  const auto state = next_state(next.state, step, next.identity);
  if (!state) {
    throw Error(code::internal,
                "the run " + next.id + " cannot leave " + std::string(name_of(next.state)) + " that way");
  }
  next.state = *state;
  // Work is noted within `running`.
  const std::string actor = step == Step::end && next.ending ? next.ending->actor : host_actor;
  notes.insert(step == Step::begin_work ? notes.begin() : notes.end(), state_note(next, actor));
  commit(held, std::move(next), std::move(notes));
}

void Runs::commit(Held& held, Run next, std::vector<Note> notes, const Admission& admission) {
  if (!parts_.journal.update(next, std::move(notes), admission)) throw give_up(held);
  held.run = std::move(next);
  held.changed.notify_all();
}

// Another host has the run now, so this one must touch neither its sandbox nor its identity again.
Error Runs::give_up(Held& held) {
  if (!std::exchange(held.taken, true)) {
    drop(held.run.id);
    parts_.executor.post([this, sandbox = held.run.sandbox] { parts_.workloads.leave(sandbox); });
  }
  return held_elsewhere(held.run);
}

// Starts the task that the run is due, if any.
void Runs::schedule(const Handle& held) {
  const Time now = parts_.host.now();
  const Run& run = held->run;
  if (held->busy || held->taken || run.state == State::deleted || now < held->retry_at) return;
  if (run.ending) {
    if (run.state == State::revoked && held->halted && now < held->keep_until) return;
    parts_.executor.post([this, held] { tear_down(held); });
  } else {
    if (!held->launch || now < held->not_before) return;
    parts_.executor.post([this, held] { start(held); });
  }
  held->busy = true;
}

void Runs::tick() {
  for (const Handle& handle : all()) {
    // A run that is waiting for the store must not delay the deadlines of the others.
    const std::unique_lock lock(handle->mutex, std::try_to_lock);
    if (!lock) continue;
    enforce(handle);
    schedule(handle);
  }
  pool_.tick();
}

std::map<State, std::int64_t> Runs::census() {
  std::map<State, std::int64_t> counts;
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    ++counts[handle->run.state];
  }
  for (const Pool::Status& shelf : pool_.status()) counts[State::pooled] += shelf.ready;
  return counts;
}

// The run is busy until its caller says otherwise. Null if it is held already, or the host is stopping.
Runs::Handle Runs::hold(Run run) {
  auto handle = std::make_shared<Held>();
  handle->run = std::move(run);
  handle->busy = true;
  const std::scoped_lock lock(mutex_);
  return !stopping_ && held_.emplace(handle->run.id, handle).second ? handle : nullptr;
}

Runs::Handle Runs::held(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(id);
  return found == held_.end() ? nullptr : found->second;
}

Runs::Handle Runs::require_held(const std::string& id) {
  if (Handle handle = held(id)) return handle;
  const Run run = stored(id);
  throw has_ended(run.state) ? cannot_work(run) : held_elsewhere(run);
}

Run Runs::stored(const std::string& id) {
  const auto record = parts_.store.runs().find(id);
  if (!record) throw no_such_run(id);
  return from_record(*record);
}

std::vector<Runs::Handle> Runs::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<Handle> handles;
  handles.reserve(held_.size());
  for (const auto& [id, handle] : held_) handles.push_back(handle);
  return handles;
}

void Runs::drop(const std::string& id) {
  callers_.forget(id);
  const std::scoped_lock lock(mutex_);
  held_.erase(id);
}

}  // namespace sandmoat::core
