#include "core/runs.hpp"

#include <sandmoat/scope_guard.hpp>

#include "core/grants.hpp"
#include "core/json.hpp"

namespace sandmoat::core {

namespace {

// Quick commands that follow each other are not slowed by measuring after each.
constexpr std::chrono::milliseconds least_between_measurements{100};
// An idle sandbox uses a little CPU to answer its host, which is not worth a write.
constexpr std::chrono::milliseconds least_cpu_to_save{100};

Error being_taken_over(const std::string& id) {
  return {code::run_not_ready, "the run " + id + " is being taken over"};
}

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

Runs::Writer::Writer(Executor& executor, Held& target) : held(target), lock_(target.mutex) {
  if (!executor.wait(lock_, held.changed, write_queue_timeout, [this] { return !held.writing; }, {})) {
    throw store_is_stalled();
  }
  held.writing = true;
}

Runs::Writer::~Writer() {
  held.writing = false;
  held.changed.notify_all();
}

void Runs::Writer::unlocked(const std::function<void()>& call) {
  lock_.unlock();
  try {
    call();
  } catch (...) {
    lock_.lock();
    throw;
  }
  lock_.lock();
}

std::optional<Run> Runs::find(const std::string& id) {
  const auto here = find_driven(id);
  const auto record = parts_.store.runs().find(id);
  if (!record) return std::nullopt;
  Run run = from_record(*record);
  if (here && !run.ending && run.host == parts_.host_id) {
    run.ending = here->ending;
    run.ended_at = here->ended_at;
  }
  return run;
}

std::optional<Run> Runs::find_driven(const std::string& id) {
  const Handle handle = held(id);
  if (!handle) return std::nullopt;
  const std::scoped_lock lock(handle->mutex);
  // A host that was suspended can hear that a command was killed before its next tick finds out why.
  if (parts_.host.now() >= handle->run.expires_at) enforce(handle);
  return handle->run;
}

Run Runs::driven(const std::string& id) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  if (handle->taking_over) throw being_taken_over(id);
  return handle->run;
}

bool Runs::drives(const std::string& id) {
  const Handle handle = held(id);
  if (!handle) return false;
  const std::scoped_lock lock(handle->mutex);
  return !handle->taking_over;
}

ScopeGuard Runs::use(const std::string& id) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  ++handle->users;
  return ScopeGuard([this, handle] {
    const std::scoped_lock done(handle->mutex);
    --handle->users;
    handle->last_used = parts_.host.now();
  });
}

Run Runs::update(const std::string& id, const Change& change, const std::string& actor) {
  const Handle handle = require_held(id);
  Writer writer(parts_.executor, *handle);
  require_working(*handle);
  const Run before = handle->run;
  const Time now = parts_.host.now();
  Project project;
  Run after;
  writer.unlocked([&] {
    const auto found = projects_.find(before.project);
    if (!found) throw Error(code::forbidden, "the run's project no longer exists, so it cannot be changed");
    projects_.require_not_replaced(before.project, id);
    project = *found;
    after = amend(before, change.limits, project, *parts_.policy.get(), parts_.runtime, now);
  });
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
    commit(writer, widest, {}, within_quota(project, widest, before.resources, now));
    try {
      writer.unlocked([&] {
        parts_.runtime.set_allowance(project.id, allowance_of(project, *parts_.policy.get()));
        parts_.runtime.resize(before.sandbox, after.resources);
      });
    } catch (const std::exception&) {
      handle->run.resources = before.resources;
      commit(writer, before, {});
      throw;
    }
    handle->run.resources = after.resources;  // Whatever becomes of the next write, no later one may widen it again.
  }
  const auto set_deadline = [&](Time deadline) {
    writer.unlocked([&] { parts_.set_deadline(before.sandbox, deadline); });
  };
  // While the store decides, the runtime keeps the later of the two deadlines.
  set_deadline(std::max(before.expires_at, after.expires_at));
  try {
    if (!handle->run.ending) commit(writer, after, {change_note(change, actor)});
    // The run may have ended while the store was busy, as at its old deadline. The caller must not count on a new one.
    if (handle->run.ending) throw cannot_work(handle->run);
  } catch (const std::exception&) {
    handle->run.expires_at = before.expires_at;
    set_deadline(before.expires_at);
    throw;
  }
  set_deadline(after.expires_at);
  if (change.allow) callers_.refresh(id);
  handle->last_used = now;
  return after;
}

void Runs::begin_work(const std::string& id, Note note) {
  const Handle handle = require_held(id);
  Writer writer(parts_.executor, *handle);
  require_working(*handle);
  ++handle->work;  // It is counted first, so that the run is not ended as idle during the write.
  try {
    if (handle->run.state == State::running) {
      append(writer, std::move(note));
    } else {
      advance(writer, Step::begin_work, {std::move(note)});
    }
  } catch (...) {
    --handle->work;
    throw;
  }
}

void Runs::finish_work(const std::string& id) {
  const Handle handle = held(id);
  if (!handle) return;
  const std::scoped_lock lock(handle->mutex);
  handle->last_used = parts_.host.now();
  --handle->work;
}

void Runs::record_finish(const std::string& id, Note note) {
  const Handle handle = held(id);
  if (!handle) return;
  Writer writer(parts_.executor, *handle);
  const bool last = handle->work == 0 && handle->run.state == State::running;
  if (last && parts_.host.now() >= handle->measured_at + least_between_measurements) {
    handle->run.usage = measure(writer);
  }
  if (last && !handle->run.ending) {
    advance(writer, Step::finish_work, {std::move(note)});
  } else {
    append(writer, std::move(note));
  }
}

bool Runs::goes_on(const std::string& id) {
  const Handle handle = held(id);
  if (const std::scoped_lock lock(mutex_); !handle || stopping_) return false;
  const std::scoped_lock lock(handle->mutex);
  return !handle->run.ending;
}

void Runs::try_record(const std::string& id, Note note) {
  const Handle handle = held(id);
  if (!handle) {
    parts_.host.log(LogLevel::info, id + ": no `" + note.event.type + "` is recorded, as the run has left this host");
    return;
  }
  std::unique_lock lock(handle->mutex);
  const std::string project = handle->run.project;
  // What an end has caused is recorded after that end, if the store is quick enough.
  const auto ended_at = handle->run.ended_at;
  const bool store_answers = !ended_at || await_end(*handle, lock, *ended_at + record_wait - parts_.host.now());
  lock.unlock();
  const auto ticket = parts_.journal.defer(project, id, std::move(note));
  if (store_answers) parts_.journal.await_stored(ticket, record_wait);
}

// Returns what the run has used by now, or the last figures if it cannot be measured.
Usage Runs::measure(Writer& writer) {
  Held& held = writer.held;
  const std::string sandbox = held.run.sandbox;
  std::optional<Usage> usage;
  writer.unlocked([&] { parts_.attempt(sandbox, [&] { usage = parts_.usage(sandbox); }); });
  held.measured_at = parts_.host.now();
  return usage.value_or(held.run.usage);
}

// A young run is measured every second, and an old one every 30, so that many long runs cost the store little.
void Runs::save_usage() {
  for (const Handle& handle : all()) {
    const Time now = parts_.host.now();
    std::unique_lock lock(handle->mutex);
    const Duration interval = std::min<Duration>((now - handle->run.created_at) / 10, std::chrono::seconds(30));
    if (!takes_work(handle->run.state) || handle->taking_over || now < handle->measured_at + interval) continue;
    lock.unlock();
    Writer writer(parts_.executor, *handle);
    Run next = handle->run;
    next.usage = measure(writer);
    const Usage& saved = handle->run.usage;
    const bool grown = next.usage.cpu >= saved.cpu + least_cpu_to_save || next.usage.memory_peak > saved.memory_peak ||
                       next.usage.limits_reached != saved.limits_reached;
    if (grown && !handle->run.ending) commit(writer, std::move(next), {});
  }
}

void Runs::require_working(const Held& held) const {
  if (held.run.ending || !takes_work(held.run.state)) throw cannot_work(held.run);
  if (held.taking_over) throw being_taken_over(held.run.id);
  if (parts_.host.now() >= held.run.expires_at) {
    throw Error(code::run_ended, "the run " + held.run.id + " has passed its deadline");
  }
}

void Runs::append(Writer& writer, Note note) {
  const std::string project = writer.held.run.project;
  const std::string id = writer.held.run.id;
  writer.unlocked([&] { parts_.journal.append(project, id, std::move(note)); });
}

void Runs::advance(Writer& writer, Step step, std::vector<Note> notes) {
  advance(writer, writer.held.run, step, std::move(notes));
}

void Runs::advance(Writer& writer, Run next, Step step, std::vector<Note> notes) {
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
  commit(writer, std::move(next), std::move(notes));
}

void Runs::commit(Writer& writer, Run next, std::vector<Note> notes, const Admission& admission) {
  Held& held = writer.held;
  bool ours = false;
  writer.unlocked([&] { ours = parts_.journal.update(next, std::move(notes), admission); });
  if (!ours) throw give_up(held);
  // An end that was decided during the write stands.
  next.ending = held.run.ending;
  next.ended_at = held.run.ended_at;
  held.run = std::move(next);
  announce_start(held);
}

// Another host has the run now, so this one must touch neither its sandbox nor its identity again.
Error Runs::give_up(Held& held) {
  if (!std::exchange(held.taken, true)) {
    drop(held.run.id);
    parts_.executor.post(Job::removal, held.run.project,
                         [this, sandbox = held.run.sandbox] { parts_.workloads.leave(sandbox); });
    held.changed.notify_all();
    announce_start(held);
  }
  return held_elsewhere(held.run);
}

// Starts the tasks that the run is due, if any.
void Runs::schedule(const Handle& held) {
  const Time now = parts_.host.now();
  const Run& run = held->run;
  if (!held->in_store || held->taken || run.state == State::deleted) return;
  if (run.ending) schedule_stop(held);
  if (held->busy || now < held->retry_at) return;
  if (held->taking_over) {
    parts_.executor.post(Job::takeover, run.project, [this, held] { take_over(held); });
  } else if (may_remove(*held)) {
    parts_.executor.post(Job::removal, run.project, [this, held] { remove(held); });
  } else if (!run.ending && held->launch && now >= held->not_before) {
    parts_.executor.post(Job::start, run.project, [this, held] { start(held); });
  } else {
    return;
  }
  held->busy = true;
}

void Runs::tick() {
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    enforce(handle);
    schedule(handle);
  }
  parts_.journal.tick();
  pool_.tick();
}

std::map<State, std::int64_t> Runs::census() {
  std::map<State, std::int64_t> counts;
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    ++counts[handle->run.state];
  }
  counts[State::pooled] += pool_.ready();
  return counts;
}

// Nothing is scheduled for the run until its caller sets `in_store`. Null if it is held already, or the host is
// stopping.
Runs::Handle Runs::hold(Run run) {
  auto handle = std::make_shared<Held>();
  handle->run = std::move(run);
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
