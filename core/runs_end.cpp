// Why runs end, and the order in which they do: denied here and halted, then revoked in the store, and only then
// removed. Halting and revoking are tasks of their own, so that neither waits for the other.
#include "core/runs.hpp"

namespace sandmoat::core {
namespace {

// Where runs can be taken over, the store has this long to say that another host drives the run now, perhaps with a
// later deadline. Then the run's processes are killed without its word.
constexpr std::chrono::milliseconds ownership_timeout{300};
// Removing a sandbox kills its processes too, so it waits only this long for a guest that does not confirm the kill.
constexpr std::chrono::milliseconds halt_timeout{300};

}  // namespace

Run Runs::end(const std::string& id, const Ending& ending) {
  const Handle handle = held(id);
  if (!handle) {
    Run run = stored(id);
    if (!has_ended(run.state)) throw held_elsewhere(run);
    return run;
  }
  std::unique_lock lock(handle->mutex);
  decide_end(*handle, ending);
  schedule(handle);
  const bool was_deleted = handle->run.state == State::deleted;
  await_end(*handle, lock, record_wait);
  if (handle->taken) throw held_elsewhere(handle->run);
  Run run = handle->run;
  // The answer is the same whether or not the deletion was quicker than this thread.
  if (run.state == State::deleted && !was_deleted) run.state = State::revoked;
  return run;
}

// Waits for the run's processes to be killed and its end to be stored. Returns whether the end is stored.
bool Runs::await_end(Held& held, std::unique_lock<std::mutex>& lock, Duration limit) {
  const auto over = [&] {
    const bool halting = held.halt == Halt::not_tried || held.halt == Halt::under_way;
    return held.taken || held.run.state == State::deleted || (held.run.state == State::revoked && !halting);
  };
  parts_.executor.wait(lock, held.changed, limit, over, {});
  return has_ended(held.run.state);
}

// The first ending names the reason. Any but the deadline lets the files go at once.
void Runs::decide_end(Held& held, const Ending& ending) {
  const Time now = parts_.host.now();
  const bool keep = !held.run.ending && ending.reason == end_reason::deadline && takes_work(held.run.state);
  held.keep_until = keep ? std::min<Time>(now + artifact_grace, held.run.created_at + longest_life) : now;
  if (held.run.ending) return;
  held.run.ending = ending;
  held.run.ended_at = now;
  held.halt_at = parts_.policy->durable ? now + ownership_timeout : now;
  held.remove_at = now + halt_timeout;
  held.retry_at = Time();
  callers_.deny(held.run.id);
  held.starting.request_stop();
  announce_start(held);
  held.changed.notify_all();
}

void Runs::enforce(const Handle& held) {
  const Run& run = held->run;
  if (run.ending) return;
  const Time now = parts_.host.now();
  const auto idle_timeout = parts_.policy->idle_timeout;
  const bool unused = takes_work(run.state) && !held->taking_over && held->work == 0 && held->users == 0;
  if (now >= run.expires_at) {
    decide_end(*held, {end_reason::deadline, "it passed its deadline"});
  } else if (!takes_work(run.state) && now >= run.created_at + start_limit) {
    decide_end(*held, {end_reason::start_failed, "the sandbox was not ready within 65 seconds", code::sandbox_failed});
  } else if (unused && idle_timeout && now >= held->last_used + *idle_timeout) {
    decide_end(*held, {end_reason::idle, "it was idle for longer than `runs.idle_timeout`"});
  } else if (run.identity && takes_work(run.state) && !held->checking && now >= held->check_lease_at) {
    held->checking = true;
    parts_.executor.post(Job::record, run.project, [this, held] { check_lease(held); });
  }
}

// Any host may have renewed the lease, so the store is asked. The gateway does not wait for this to refuse the run.
void Runs::check_lease(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const std::string id = held->run.id;
  const std::string address = held->run.address;
  lock.unlock();
  const Time asked = parts_.host.now();
  std::optional<Epoch> epoch;
  const bool answered = parts_.attempt(id, [&] { epoch = parts_.store.epochs().live_at(address); });
  lock.lock();
  held->checking = false;
  held->check_lease_at = parts_.host.now() + retry_interval;
  if (epoch && epoch->run == id && asked < epoch->expires_at) {
    held->check_lease_at = epoch->expires_at;
  } else if (answered && !held->run.ending) {
    decide_end(*held, {end_reason::identity_lapsed, "its identity's lease was not renewed"});
  }
  schedule(held);
}

// Starts halting and revoking a run that has ended, where they are due.
void Runs::schedule_stop(const Handle& held) {
  const Time now = parts_.host.now();
  const bool revoked = has_ended(held->run.state);
  const bool first_try = held->halt == Halt::not_tried && (revoked || now >= held->halt_at);
  // After a failure, the sandbox is removed instead. But that has to wait for the store.
  const bool next_try = held->halt == Halt::failed && !revoked && now >= held->halt_at;
  if (first_try || next_try) {
    // A lost sandbox cannot be halted, so a failure is only news if the files were to be kept, or if it lasts.
    const LogLevel level = next_try || now < held->keep_until ? LogLevel::warning : LogLevel::debug;
    held->halt = Halt::under_way;
    parts_.executor.post(Job::halt, held->run.project, [this, held, level] { halt(held, level); });
  }
  if (!revoked && !held->revoking && now >= held->revoke_at) {
    held->revoking = true;
    parts_.executor.post(Job::record, held->run.project, [this, held] { revoke(held); });
  }
}

bool Runs::may_remove(const Held& held) const {
  const Time now = parts_.host.now();
  if (held.run.state != State::revoked || now < held.keep_until) return false;
  return held.halt != Halt::under_way || now >= held.remove_at;
}

void Runs::halt(const Handle& held, LogLevel failure_level) {
  std::unique_lock lock(held->mutex);
  const std::string sandbox = held->run.sandbox;
  const bool readable = parts_.host.now() < held->keep_until;
  lock.unlock();
  const auto kill = [&] {
    parts_.set_deadline(sandbox, parts_.host.now());  // A runtime that keeps deadlines can kill without the guest.
    parts_.workloads.halt(sandbox, readable);
  };
  const bool halted = parts_.attempt(sandbox, kill, failure_level);
  lock.lock();
  held->halt = halted ? Halt::done : Halt::failed;
  held->halt_at = parts_.host.now() + retry_interval;
  if (!halted) held->keep_until = Time();  // What will not stop is not kept.
  held->changed.notify_all();
  if (has_ended(held->run.state)) schedule(held);
}

void Runs::revoke(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const std::string id = held->run.id;
  const bool identity = held->run.identity;
  lock.unlock();
  parts_.attempt(id, [&] {
    Writer writer(parts_.executor, *held);
    std::optional<RunRecord> record;
    writer.unlocked([&] { record = parts_.store.runs().find(id); });
    if (!record || record->host != parts_.host_id) throw give_up(*held);
    held->run.tokens = record->tokens;
    if (identity) writer.unlocked([&] { parts_.store.epochs().revoke(id, parts_.host.now()); });
    advance(writer, Step::end);
  });
  lock.lock();
  held->revoking = false;
  held->revoke_at = parts_.host.now() + retry_interval;
  // Only `tick` repeats what has failed, or two slow failures could start each other for ever and hold up a shutdown.
  if (has_ended(held->run.state)) schedule(held);
}

void Runs::remove(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const Run run = held->run;
  const bool orphans = held->orphans;
  lock.unlock();
  std::optional<Usage> usage;
  parts_.attempt(run.id, [&] {
    if (parts_.policy->remote) parts_.workloads.refresh_usage(run.sandbox);
    usage = parts_.usage(run.sandbox);
  });
  lock.lock();
  if (usage) held->run.usage = *usage;
  lock.unlock();
  const bool removed = parts_.attempt(run.id, [&] {
    parts_.destroy(run.sandbox);
    if (orphans) parts_.workloads.close_orphans(run);
    Writer writer(parts_.executor, *held);
    advance(writer, Step::remove);
    drop(run.id);
  });
  lock.lock();
  if (!removed) held->retry_at = parts_.host.now() + retry_interval;
  held->busy = false;
}

void Runs::sandbox_lost(const Loss& loss) {
  pool_.lost(loss);
  parts_.executor.post(Job::halt, "", [this, loss] {
    for (const Handle& handle : all()) {
      const std::scoped_lock lock(handle->mutex);
      if (handle->run.sandbox != loss.sandbox) continue;
      if (handle->run.state == State::bound) {
        handle->loss = loss;  // The claim may yet fall back to another sandbox.
      } else {
        decide_end(*handle, {loss.reason, loss.detail});
        schedule(handle);
      }
    }
  });
}

void Runs::shutdown(bool leave_working) {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  pool_.shutdown();
  for (const Handle& handle : all()) {
    const std::scoped_lock lock(handle->mutex);
    if (leave_working && takes_work(handle->run.state) && !handle->run.ending && !handle->run.embedded) {
      parts_.executor.post(Job::removal, handle->run.project,
                           [this, sandbox = handle->run.sandbox] { parts_.workloads.leave(sandbox); });
    } else {
      decide_end(*handle, {end_reason::host_stopped, "its host was stopped"});
      // No more ticks will come, so nothing may be left waiting for one.
      handle->retry_at = handle->revoke_at = handle->halt_at = Time();
      schedule(handle);
    }
  }
}

}  // namespace sandmoat::core
