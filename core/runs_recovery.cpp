// After a crash at any point, each sandbox ends up owned or removed.
#include <set>

#include "core/json.hpp"
#include "core/retention.hpp"
#include "core/runs.hpp"

namespace sandmoat::core {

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
    if (const Handle handle = record.host == parts_.host_id ? nullptr : held(record.id)) {
      const std::scoped_lock lock(handle->mutex);
      if (stored(record.id).host != parts_.host_id) give_up(*handle);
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
  handle->attaching = true;
  parts_.executor.post([this, handle] { take_over(handle); });
}

// A run that was at work goes on if its sandbox does. One that was starting has lost its variables with its host.
void Runs::take_over(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const Run run = held->run;
  lock.unlock();
  bool attached = false;
  const bool lingers = run.ending && run.ending->reason == end_reason::deadline && run.state == State::revoked;
  bool asked = true;
  if ((takes_work(run.state) || lingers) && !run.embedded) {
    std::optional<Sandbox> sandbox;
    asked = parts_.attempt(run.id, [&] { sandbox = parts_.runtime.inspect(run.sandbox); });
    if (sandbox && sandbox->running) {
      attached = parts_.attempt(run.id, [&] {
        if (!lingers) parts_.runtime.resize(run.sandbox, run.resources);  // The host may have died amid a change.
        parts_.workloads.attach(run);
      });
    }
  }
  // The platform is out of reach, which says nothing of the sandbox. The next `reconcile` tries again.
  if (!asked && parts_.host.now() < run.expires_at) {
    lock.lock();
    if (!held->run.ending || lingers) return drop(run.id);
    lock.unlock();
  }
  if (std::unique_lock all_runs(mutex_); stopping_ && attached) {
    all_runs.unlock();
    parts_.workloads.leave(run.sandbox);  // `shutdown` may have come before there was anything to leave.
  }
  lock.lock();
  if (!attached) {
    decide_end(*held, {end_reason::host_lost, "its host died"});
  } else if (lingers) {
    held->keep_until = std::min<Time>(run.expires_at + artifact_grace, run.created_at + longest_life);
  } else if (!held->run.ending) {
    held->last_used = parts_.host.now();
    parts_.attempt(run.id, [&] {
      parts_.journal.append(run.project, run.id, {"run.taken_over", Json::object()});
      if (run.state == State::running) advance(*held, Step::finish_work);
    });
  }
  held->attaching = false;
  held->busy = false;
  enforce(held);
  schedule(held);
}

// The runtime's report of a loss may come late, or never.
void Runs::notice_losses() {
  for (const Handle& handle : all()) {
    std::unique_lock lock(handle->mutex);
    if (!takes_work(handle->run.state) || handle->attaching) continue;
    const std::string name = handle->run.sandbox;
    lock.unlock();
    if (parts_.workloads.answers(name)) continue;
    const auto sandbox = parts_.runtime.inspect(name);
    if (!sandbox || !sandbox->running) sandbox_lost({name, end_reason::sandbox_lost, "the sandbox is gone"});
  }
}

}  // namespace sandmoat::core
