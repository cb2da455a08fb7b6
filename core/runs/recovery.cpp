#include "core/runs/recovery.hpp"

#include <set>

#include "core/retention.hpp"

namespace sandmoat::core {

void Recovery::reconcile() const {
  RunStore& store = parts_.store.runs();
  if (may_adopt()) store.adopt_orphans(parts_.host_id);

  // A sandbox is reserved, or its run stored, before it is made, and a claim stores its run before the reservation
  // goes. So the sandboxes are listed first, then the reservations, and then the runs. A sandbox that is in neither of
  // the later lists will never have an owner.
  const std::vector<std::string> listed = parts_.runtime.list();
  std::set<std::string> unowned(listed.begin(), listed.end());
  std::vector<std::string> void_reservations;
  std::vector<Reservation> orphans;
  for (const Reservation& reservation : store.reservations()) {
    const bool own = reservation.host == parts_.host_id;
    if (own ? parts_.pool.owns(reservation.sandbox) : store.is_alive(reservation.host)) {
      unowned.erase(reservation.sandbox);
    } else {
      void_reservations.push_back(reservation.sandbox);
      if (!own) orphans.push_back(reservation);
    }
  }
  for (const RunRecord& record : store.list({.unfinished = true, .limit = INT32_MAX})) {
    unowned.erase(from_record(record).sandbox);
    check_owner(record);
  }
  for (const auto& name : unowned) attempt(parts_.host, name, [&] { parts_.sandboxes.destroy(name); });
  for (const Reservation& orphan : orphans) {
    if (unowned.contains(orphan.sandbox)) parts_.pool.note_orphan(orphan);
  }
  store.unreserve(void_reservations);

  notice_losses();
  prune_records(parts_.store, *parts_.policy.get(), parts_.host.now());
}

void Recovery::adopt_orphans() const {
  if (may_adopt() && parts_.store.runs().adopt_orphans(parts_.host_id)) reconcile();
}

// An embedded host leaves runs that can go on to a server, if there is one, since only a server takes calls for them.
// So does a server that is draining, since it would end them.
bool Recovery::may_adopt() const {
  if (!parts_.policy->durable) return true;
  if (parts_.policy->embedded) return !parts_.store.runs().has_server();
  if (!parts_.drainer.is_draining()) return true;
  const auto is_another = [this](const std::string& host) { return host != parts_.host_id; };
  return std::ranges::none_of(parts_.store.runs().servers(), is_another);
}

// Takes over a run that the store gives to this host, and gives up one that it gives to another.
void Recovery::check_owner(const RunRecord& listed) const {
  const DrivenRun::Ptr driven = parts_.table.find(listed.id);
  if ((listed.host == parts_.host_id) == (driven != nullptr)) return;
  // The list may be out of date, so the record is read again.
  const Run record = parts_.table.stored(listed.id);
  const bool ours = record.host == parts_.host_id;
  if (driven && !ours) {
    LockedRun run(driven);
    parts_.table.give_up(run);
  } else if (!driven && ours && record.state != State::deleted) {
    if (const DrivenRun::Ptr adopted = parts_.takeover.begin(record)) {
      LockedRun run(adopted);
      parts_.dispatcher.dispatch(run);
    }
  }
}

// The runtime's report of a loss may come late, or never.
void Recovery::notice_losses() const {
  for (const DrivenRun::Ptr& driven : parts_.table.all()) {
    std::string name;
    if (const LockedRun run(driven); takes_work(run.record().state) && !is_takeover(run.phase())) {
      name = run.record().sandbox;
    }
    if (name.empty() || parts_.workloads.answers(name)) continue;
    const auto sandbox = parts_.runtime.inspect(name);
    if (!sandbox || !sandbox->running) sandbox_lost({name, end_reason::sandbox_lost, "the sandbox is gone"});
  }
}

void Recovery::sandbox_lost(const Loss& loss) const {
  parts_.pool.lost(loss);
  parts_.executor.post(Job::halt, "", [this, loss] {
    for (const DrivenRun::Ptr& driven : parts_.table.all()) {
      LockedRun run(driven);
      if (run.record().sandbox != loss.sandbox) continue;
      if (run.record().state == State::bound) {
        run->loss = loss;  // The claim may yet fall back to another sandbox.
      } else {
        parts_.stopper.decide(run, {loss.reason, loss.detail});
        parts_.dispatcher.dispatch(run);
      }
    }
  });
}

}  // namespace sandmoat::core
