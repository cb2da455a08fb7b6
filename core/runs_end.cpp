// Why runs end, and the order in which they do: denied here, revoked in the store, and only then removed.
#include "core/runs.hpp"

namespace sandmoat::core {
namespace {

constexpr std::chrono::seconds retry_interval{1};

}  // namespace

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
  revoke(*handle);
  return handle->run;
}

// The first ending names the reason. Any but the deadline lets the files go at once.
void Runs::decide_end(Held& held, const Ending& ending) {
  const Time now = parts_.host.now();
  const bool keep = !held.run.ending && ending.reason == end_reason::deadline && takes_work(held.run.state);
  held.keep_until = keep ? std::min<Time>(now + artifact_grace, held.run.created_at + longest_life) : now;
  if (held.run.ending) return;
  held.run.ending = ending;
  held.run.ended_at = now;
  callers_.deny(held.run.id);
  held.starting.request_stop();
  held.changed.notify_all();
}

void Runs::revoke(Held& held) {
  if (has_ended(held.run.state)) return;
  if (held.run.identity) {
    if (parts_.policy->durable && stored(held.run.id).host != parts_.host_id) throw give_up(held);
    parts_.store.epochs().revoke(held.run.id, parts_.host.now());
  }
  advance(held, Step::end);
}

void Runs::enforce(const Handle& held) {
  const Run& run = held->run;
  if (run.ending) return;
  const Time now = parts_.host.now();
  const auto idle_timeout = parts_.policy->idle_timeout;
  const bool unused = takes_work(run.state) && !held->attaching && held->work == 0 && held->users == 0;
  if (now >= run.expires_at) {
    decide_end(*held, {end_reason::deadline, "it passed its deadline"});
  } else if (!takes_work(run.state) && now >= run.created_at + start_limit) {
    decide_end(*held, {end_reason::start_failed, "the sandbox was not ready within 65 seconds", code::sandbox_failed});
  } else if (unused && idle_timeout && now >= held->last_used + *idle_timeout) {
    decide_end(*held, {end_reason::idle, "it was idle for longer than `runs.idle_timeout`"});
  } else if (run.identity && takes_work(run.state) && !held->checking && now >= held->check_lease_at) {
    held->checking = true;
    parts_.executor.post([this, held] { check_lease(held); });
  }
}

// Any host may have renewed the lease, so the store is asked. The gateway does not wait for this to refuse the run.
void Runs::check_lease(const Handle& held) {
  const std::scoped_lock lock(held->mutex);
  held->checking = false;
  const Time now = parts_.host.now();
  held->check_lease_at = now + retry_interval;
  parts_.attempt(held->run.id, [&] {
    const auto epoch = parts_.store.epochs().live_at(held->run.address);
    if (epoch && epoch->run == held->run.id && now < epoch->expires_at) {
      held->check_lease_at = epoch->expires_at;
    } else if (!held->run.ending) {
      decide_end(*held, {end_reason::identity_lapsed, "its identity's lease was not renewed"});
    }
  });
  schedule(held);
}

void Runs::tear_down(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const std::string id = held->run.id;
  const std::string sandbox = held->run.sandbox;
  const auto unlocked = [&](const std::function<void()>& step) {
    lock.unlock();
    const bool done = parts_.attempt(id, step);
    lock.lock();
    return done;
  };

  bool sound = parts_.attempt(id, [&] { revoke(*held); });
  if (held->taken) return;
  if (!held->halted && (!sound || parts_.host.now() < held->keep_until)) {
    held->halted = unlocked([&] { parts_.workloads.halt(sandbox); });
    if (!held->halted) held->keep_until = Time();  // What will not stop is not kept.
  }
  if (sound && parts_.host.now() >= held->keep_until) {
    std::optional<Usage> usage;
    unlocked([&] {
      if (parts_.policy->remote) parts_.workloads.refresh_usage(sandbox);
      usage = parts_.usage(sandbox);
    });
    if (usage) held->run.usage = *usage;
    sound = unlocked([&] { parts_.destroy(sandbox); }) && parts_.attempt(id, [&] { advance(*held, Step::remove); });
    if (sound) drop(id);
  }
  if (!sound) held->retry_at = parts_.host.now() + retry_interval;
  held->busy = false;
}

void Runs::sandbox_lost(const Loss& loss) {
  pool_.lost(loss);
  parts_.executor.post([this, loss] {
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
      parts_.executor.post([this, sandbox = handle->run.sandbox] { parts_.workloads.leave(sandbox); });
    } else {
      decide_end(*handle, {end_reason::host_stopped, "its host was stopped"});
      handle->retry_at = Time();
      schedule(handle);
    }
  }
}

}  // namespace sandmoat::core
