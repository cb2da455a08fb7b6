#include "core/runs.hpp"

#include <set>

#include "core/json.hpp"

namespace sandmoat::core {
namespace {

constexpr std::chrono::seconds retry_interval{1};
constexpr std::chrono::seconds start_limit{65};

Note state_note(const Run& run, const std::string& actor) {
  Json data{{"state", name_of(run.state)}};
  if (run.ending && has_ended(run.state)) data["end_reason"] = run.ending->reason;
  return {"state", data, actor};
}

Ending start_failure(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  return {end_reason::start_failed, error.what(), known != nullptr ? known->code() : code::internal};
}

Error held_elsewhere(const Run& run) {
  return {code::conflict, "the run " + run.id + " is driven by another host, such as the `sandmoat run` that made it"};
}

}  // namespace

Run Runs::create(Admitted admitted) {
  Run& run = admitted.run;
  run.host = parts_.host_id;
  run.state = State::on_demand;
  run.source = name_of(State::on_demand);
  run.sandbox = run.id;
  const Handle handle = hold(run, true);
  try {
    parts_.journal.insert(run, {state_note(run, run.created_by)});
  } catch (const std::exception&) {
    drop(run.id);
    throw;
  }
  parts_.executor.post([this, handle, env = std::move(admitted.env)] { provision(handle, env); });
  return run;
}

void Runs::provision(const Handle& held, const Environment& env) {
  std::unique_lock lock(held->mutex);
  Run run = held->run;
  const std::stop_token stop = held->starting.get_token();
  lock.unlock();
  try {
    const Labels labels{{"run", run.id}, {"task", run.task}, {"agent", run.agent}};
    const Sandbox sandbox = parts_.runtime.create({run.sandbox, run.project, labels, run.image, run.resources}, stop);
    lock.lock();
    held->run.address = sandbox.address;
    held->run.degraded = sandbox.degraded;
    run = held->run;
    lock.unlock();
    if (!run.ending) parts_.workloads.start(run, env, stop);
    lock.lock();
    if (!held->run.ending) advance(*held, Step::start_harness);
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    decide_end(*held, start_failure(error));
  }
  held->busy = false;
  schedule(held);
}

Run Runs::await_ready(const std::string& id) {
  Run run;
  if (const Handle handle = held(id)) {
    std::unique_lock lock(handle->mutex);
    handle->changed.wait(lock, [&] { return takes_work(handle->run.state) || handle->run.ending; });
    run = handle->run;
  } else {
    run = stored(id);
  }
  if (!run.ending) return run;
  throw run.ending->reason == end_reason::start_failed ? Error(run.ending->code, run.ending->detail) : cannot_work(run);
}

std::optional<Run> Runs::find(const std::string& id) {
  const auto record = parts_.store.find(id);
  if (!record) return std::nullopt;
  return from_record(*record);
}

Run Runs::driven(const std::string& id) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  return handle->run;
}

Run Runs::update(const std::string& id, const Limits& change, const std::string& actor) {
  const Handle handle = require_held(id);
  const std::scoped_lock lock(handle->mutex);
  require_working(*handle);
  const Run before = handle->run;
  const Time now = parts_.host.now();
  Run after = amend(before, change, parts_.runtime, now);
  Json limits = Json::object();
  if (change.cpu_millis) limits["cpu"] = thousandths(*change.cpu_millis);
  if (change.memory) limits["memory"] = *change.memory;
  if (change.deadline) limits["deadline"] = thousandths(change.deadline->count());

  // The runtime goes first, as it may refuse. The store then decides, and the runtime is put back if it cannot.
  const bool resized = after.resources != before.resources;
  if (resized) parts_.runtime.resize(before.sandbox, after.resources);
  try {
    commit(*handle, std::move(after), {Note("run.updated", {{"limits", limits}}, actor)});
  } catch (const std::exception&) {
    if (resized) parts_.runtime.resize(before.sandbox, before.resources);
    throw;
  }
  return handle->run;
}

Run Runs::end(const std::string& id, const Ending& ending) {
  const Handle handle = held(id);
  if (!handle) {
    Run run = stored(id);
    if (!has_ended(run.state)) throw held_elsewhere(run);
    return run;
  }
  const std::scoped_lock lock(handle->mutex);
  decide_end(*handle, ending);
  schedule(handle);  // Even if the store fails below, the run's processes stop.
  if (!has_ended(handle->run.state)) advance(*handle, Step::end);
  return handle->run;
}

// The first ending names the reason. Any but the deadline lets the files go at once.
void Runs::decide_end(Held& held, const Ending& ending) {
  const Time now = parts_.host.now();
  const bool keep = !held.run.ending && ending.reason == end_reason::deadline && takes_work(held.run.state);
  held.keep_until = keep ? now + artifact_grace : now;
  if (held.run.ending) return;
  held.run.ending = ending;
  held.run.ended_at = now;
  held.starting.request_stop();
  held.changed.notify_all();
}

void Runs::schedule(const Handle& held) {
  const Time now = parts_.host.now();
  if (held->busy || !held->run.ending || held->run.state == State::deleted || now < held->retry_at) return;
  if (held->run.state == State::revoked && held->halted && now < held->keep_until) return;
  held->busy = true;
  parts_.executor.post([this, held] { tear_down(held); });
}

void Runs::tear_down(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const std::string id = held->run.id;
  const std::string sandbox = held->run.sandbox;
  const auto unlocked = [&](const std::function<void()>& step) {
    lock.unlock();
    const bool done = attempt(id, step);
    lock.lock();
    return done;
  };

  bool sound = has_ended(held->run.state) || attempt(id, [&] { advance(*held, Step::end); });
  if (!held->halted && (!sound || parts_.host.now() < held->keep_until)) {
    held->halted = unlocked([&] { parts_.workloads.halt(sandbox); });
    if (!held->halted) held->keep_until = Time();  // What will not stop is not kept.
  }
  if (sound && parts_.host.now() >= held->keep_until) {
    std::optional<Usage> usage;
    sound = unlocked([&] {
      parts_.workloads.release(sandbox);
      usage = parts_.runtime.usage(sandbox);
      parts_.runtime.remove(sandbox);
    });
    if (usage) held->run.usage = *usage;
    sound = sound && attempt(id, [&] { advance(*held, Step::remove); });
    if (sound) drop(id);
  }
  if (!sound) held->retry_at = parts_.host.now() + retry_interval;
  held->busy = false;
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

void Runs::finish_work(const std::string& id, Note note) {
  const Handle handle = held(id);
  if (!handle) return;
  const std::scoped_lock lock(handle->mutex);
  attempt(id, [&] {
    if (--handle->work == 0 && !handle->run.ending) {
      advance(*handle, Step::finish_work, {std::move(note)});
    } else {
      parts_.journal.append(handle->run.project, id, std::move(note));
    }
  });
}

void Runs::try_record(const std::string& id, Note note) {
  attempt(id, [&] { parts_.journal.append(driven(id).project, id, std::move(note)); });
}

void Runs::require_working(const Held& held) const {
  if (held.run.ending || !takes_work(held.run.state)) throw cannot_work(held.run);
  if (parts_.host.now() >= held.run.expires_at) {
    throw Error(code::run_ended, "the run " + held.run.id + " has passed its deadline");
  }
}

void Runs::advance(Held& held, Step step, std::vector<Note> notes) {
  Run next = held.run;
  const auto state = next_state(next.state, step, false);
  if (!state)
    throw Error(code::internal,
                "the run " + next.id + " cannot leave " + std::string(name_of(next.state)) + " that way");
  next.state = *state;
  // Work is noted within `running`.
  const std::string actor = step == Step::end && next.ending ? next.ending->actor : host_actor;
  notes.insert(step == Step::begin_work ? notes.begin() : notes.end(), state_note(next, actor));
  commit(held, std::move(next), std::move(notes));
}

void Runs::commit(Held& held, Run next, std::vector<Note> notes) {
  if (!parts_.journal.update(next, std::move(notes))) {
    drop(next.id);
    throw held_elsewhere(next);
  }
  held.run = std::move(next);
  held.changed.notify_all();
}

void Runs::end_later(const Handle& held, const Ending& ending) {
  parts_.executor.post([this, held, ending] {
    const std::scoped_lock lock(held->mutex);
    decide_end(*held, ending);
    schedule(held);
  });
}

void Runs::sandbox_lost(const Loss& loss) {
  if (const Handle handle = held(loss.sandbox)) end_later(handle, {loss.reason, loss.detail});
}

void Runs::tick() {
  for (const Handle& handle : all()) {
    // A run that is waiting for the store must not delay the deadlines of the others.
    const std::unique_lock lock(handle->mutex, std::try_to_lock);
    if (!lock) continue;
    const Run& run = handle->run;
    const Time now = parts_.host.now();
    if (!run.ending && now >= run.expires_at) {
      decide_end(*handle, {end_reason::deadline, "it passed its deadline"});
    } else if (!run.ending && !takes_work(run.state) && now >= run.created_at + start_limit) {
      decide_end(*handle,
                 {end_reason::start_failed, "the sandbox was not ready within 65 seconds", code::sandbox_failed});
    }
    schedule(handle);
  }
}

void Runs::reconcile() {
  for (const RunRecord& record : parts_.store.adopt_orphans(parts_.host_id)) {
    end_later(hold(from_record(record), false), {end_reason::host_lost, "its host died"});
  }
  // A run is stored before its sandbox is made. So a sandbox that is listed first, and then has no run, never will.
  const std::vector<std::string> listed = parts_.runtime.list();
  std::set<std::string> unowned(listed.begin(), listed.end());
  if (unowned.empty()) return;
  for (const RunRecord& record : parts_.store.list({.unfinished = true, .limit = INT32_MAX})) {
    unowned.erase(from_record(record).sandbox);
  }
  for (const auto& name : unowned) parts_.runtime.remove(name);
}

void Runs::shutdown() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    decide_end(*handle, {end_reason::host_stopped, "its host was stopped"});
    schedule(handle);
  }
}

std::map<State, std::int64_t> Runs::census() {
  std::map<State, std::int64_t> counts;
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    ++counts[handle->run.state];
  }
  return counts;
}

Runs::Handle Runs::hold(Run run, bool busy) {
  auto handle = std::make_shared<Held>();
  handle->run = std::move(run);
  handle->busy = busy;
  const std::scoped_lock lock(mutex_);
  if (stopping_ && busy) throw Error(code::unavailable, "the host is stopping");
  held_.emplace(handle->run.id, handle);
  return handle;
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
  const auto record = parts_.store.find(id);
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
  const std::scoped_lock lock(mutex_);
  held_.erase(id);
}

bool Runs::attempt(const std::string& id, const std::function<void()>& step) const {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    parts_.host.log(LogLevel::warning, id + ": " + error.what());
    return false;
  }
}

}  // namespace sandmoat::core
