// After a crash at any point, each sandbox ends up owned or removed.
#include <set>

#include "core/json.hpp"
#include "core/retention.hpp"
#include "core/runs.hpp"

namespace sandmoat::core {
namespace {

constexpr int max_tries_after_end = 3;

// Whether the run has ended in a way that leaves its files readable for a while.
bool lingers(const Run& run) { return run.ending && run.ending->reason == end_reason::deadline; }

Ending host_lost(const std::string& more = "") { return {end_reason::host_lost, "its host died" + more}; }

}  // namespace

void Runs::reconcile() {
  RunStore& store = parts_.store.runs();
  if (may_adopt()) store.adopt_orphans(parts_.host_id);

  // A sandbox is reserved, or its run stored, before it is made, and a claim stores its run before the reservation
  // goes. So one that is listed first, and then found in neither in this order, will never have an owner.
  const std::vector<std::string> listed = parts_.runtime.list();
  std::set<std::string> unowned(listed.begin(), listed.end());
  std::vector<std::string> void_reservations;
  std::vector<Reservation> orphans;
  for (const Reservation& reservation : store.reservations()) {
    const bool own = reservation.host == parts_.host_id;
    if (own ? pool_.owns(reservation.sandbox) : store.is_alive(reservation.host)) {
      unowned.erase(reservation.sandbox);
    } else {
      void_reservations.push_back(reservation.sandbox);
      if (!own) orphans.push_back(reservation);
    }
  }
  for (const RunRecord& record : store.list({.unfinished = true, .limit = INT32_MAX})) {
    unowned.erase(from_record(record).sandbox);
    if (record.host == parts_.host_id && !held(record.id)) adopt(record.id);
    // What was listed may be out of date, so the record is read again.
    const Handle handle = record.host == parts_.host_id ? nullptr : held(record.id);
    if (handle && stored(record.id).host != parts_.host_id) {
      const std::scoped_lock lock(handle->mutex);
      give_up(*handle);
    }
  }
  for (const auto& name : unowned) parts_.attempt(name, [&] { parts_.destroy(name); });
  for (const Reservation& orphan : orphans) {
    if (unowned.contains(orphan.sandbox)) pool_.note_orphan(orphan);
  }
  store.unreserve(void_reservations);

  notice_losses();
  prune_records(parts_.store, *parts_.policy.get(), parts_.host.now());
}

// No call could reach a run that an embedded host had taken over.
bool Runs::may_adopt() const {
  return !parts_.policy->durable || !parts_.policy->embedded || !parts_.store.runs().has_server();
}

void Runs::adopt_orphans() {
  if (may_adopt() && parts_.store.runs().adopt_orphans(parts_.host_id)) reconcile();
}

void Runs::adopt(const std::string& id) {
  const Run run = stored(id);  // Read again, as this host may have finished it since it was listed.
  const Handle handle = run.state == State::deleted || run.host != parts_.host_id ? nullptr : hold(run);
  if (!handle) return;
  const std::scoped_lock lock(handle->mutex);
  handle->in_store = handle->orphans = handle->taking_over = true;
  if (lingers(run)) {
    handle->keep_until = std::min<Time>(run.expires_at + artifact_grace, run.created_at + longest_life);
  }
  schedule(handle);
}

// One try at taking a run over. A call that fails says nothing of the sandbox, so `tick` has it tried again.
void Runs::take_over(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const Run run = held->run;
  const bool attached = held->halt != Halt::unreachable;
  lock.unlock();
  std::optional<Ending> ending;
  const bool answered = parts_.attempt(run.id, [&] {
    if (!attached) ending = attach(held, run);
    if (!ending) resume(*held, run);
  });
  if (std::unique_lock all_runs(mutex_); stopping_ && !run.ending) {
    all_runs.unlock();
    parts_.workloads.leave(run.sandbox);  // `shutdown` may have come before there was anything to leave.
  }
  lock.lock();
  // A run that has ended is only taken over for its files. That must not put off its removal for long.
  if (!answered && held->run.state == State::revoked && ++held->tries_after_end >= max_tries_after_end) {
    ending = host_lost();
  }
  if (ending) {
    decide_end(*held, *ending);
    held->taking_over = false;
  }
  if (held->taking_over) held->retry_at = parts_.host.now() + retry_interval;
  held->busy = false;
  enforce(held);
  schedule(held);
}

// Connects to the run's sandbox, or returns why the run cannot go on. A run that was at work goes on if its sandbox
// does. One that was starting has lost its variables with its host.
std::optional<Ending> Runs::attach(const Handle& held, const Run& run) {
  if (run.embedded || !(takes_work(run.state) || lingers(run))) return host_lost();
  const auto sandbox = parts_.runtime.inspect(run.sandbox);
  if (!sandbox || !sandbox->running) return host_lost();
  try {
    if (!run.ending) parts_.runtime.resize(run.sandbox, run.resources);  // The host may have died amid a change.
    parts_.workloads.attach(run);
  } catch (const std::exception& error) {
    const Time now = parts_.host.now();
    const std::scoped_lock lock(held->mutex);
    held->attach_until = std::min(held->attach_until, now + takeover_timeout);
    if (now < held->attach_until) throw;
    return host_lost(std::string(", and its sandbox could not be taken over: ") + error.what());
  }
  // The run may have passed its deadline already, and the kill must not wait for the rest, which uses the store.
  const std::scoped_lock lock(held->mutex);
  held->halt = Halt::not_tried;
  enforce(held);
  schedule(held);
  return std::nullopt;
}

// Picks up the work that the dead host left, and lets the run take more.
void Runs::resume(Held& held, const Run& run) {
  Writer writer(parts_.executor, held);
  if (held.orphans) writer.unlocked([&] { parts_.workloads.resume(run); });
  held.orphans = false;
  if (!held.run.ending) {
    const Note note("run.taken_over", Json::object());
    if (run.state == State::running) {
      advance(writer, Step::finish_work, {note});
    } else {
      append(writer, note);
    }
  }
  held.last_used = parts_.host.now();
  held.taking_over = false;
}

// The runtime's report of a loss may come late, or never.
void Runs::notice_losses() {
  for (const Handle& handle : all()) {
    std::unique_lock lock(handle->mutex);
    if (!takes_work(handle->run.state) || handle->taking_over) continue;
    const std::string name = handle->run.sandbox;
    lock.unlock();
    if (parts_.workloads.answers(name)) continue;
    const auto sandbox = parts_.runtime.inspect(name);
    if (!sandbox || !sandbox->running) sandbox_lost({name, end_reason::sandbox_lost, "the sandbox is gone"});
  }
}

}  // namespace sandmoat::core
