// From a request to a ready run: out of the pool if a sandbox there passes the claim's checks, or else on demand.
#include <sandmoat/digest.hpp>

#include "core/grants.hpp"
#include "core/json.hpp"
#include "core/runs.hpp"

namespace sandmoat::core {
namespace {

Ending start_failure(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  const auto* named = dynamic_cast<const StartFailure*>(&error);
  return {named != nullptr ? named->reason() : end_reason::start_failed, error.what(),
          known != nullptr ? known->code() : code::internal};
}

// It leaves a host the time to end the run itself, and its caller the time to read the artifacts.
std::optional<Time> hard_deadline_of(const Run& run) {
  if (!run.latest_expiry) return std::nullopt;
  return *run.latest_expiry + 2 * Runs::artifact_grace;
}

Labels labels_of(const Run& run) {
  return {{"template", run.template_name}, {"run", run.id}, {"task", run.task}, {"agent", run.agent}};
}

template <class Held>
Run snapshot(Held& held) {
  const std::scoped_lock lock(held.mutex);
  if (held.run.ending) throw cannot_work(held.run);
  return held.run;
}

// With identity off, makes the run's scoped key, of which its record keeps the hash. Otherwise empty.
std::string issue_key(Run& run) {
  if (run.identity) return "";
  std::string key = Callers::make_key(run.id);
  run.key_hash = sha256_hex(key);
  return key;
}

Run placed_in(Run run, const Sandbox& sandbox) {
  run.address = sandbox.address;
  run.degraded = sandbox.degraded;
  return run;
}

}  // namespace

Run Runs::create(const RunRequest& request) {
  const auto launch = std::make_shared<Launch>(Launch{.policy = parts_.policy.get(), .env = request.env});
  const auto project = projects_.find(request.project);
  if (!project) throw Error(code::invalid, "there is no project '" + request.project + "'");
  const Time now = parts_.host.now();
  Run run = admit(request, *project, *launch->policy, parts_.runtime, now);
  const Template& base = find_template(*launch->policy, run.template_name);
  launch->env.insert(base.env.begin(), base.env.end());
  launch->key = issue_key(run);

  launch->project = *project;
  const auto warm =
      launch->policy->pool.size > 0 ? pool_.take(run, fingerprint(base, *project, *launch->policy)) : std::nullopt;
  launch->warm = warm;
  run.host = parts_.host_id;
  run.state = warm ? State::bound : State::on_demand;
  run.source = warm ? "pool" : "on_demand";
  run.sandbox = warm ? warm->name : run.id;
  const Handle handle = hold(run);
  try {
    if (!handle) throw Error(code::unavailable, "the host is stopping");
    parts_.journal.insert(run, {state_note(run, run.created_by)}, within_quota(*project, run, std::nullopt, now));
  } catch (const std::exception& error) {
    // Only a refusal is sure to have written nothing. Any other write may have lost just its reply.
    const bool refused = start_failure(error).code == code::over_quota;
    bool written = false;
    if (handle && !refused) parts_.attempt(run.id, [&] { written = parts_.store.runs().find(run.id).has_value(); });
    if (!written) {
      // Should the run turn up after all, `reconcile` ends it. It removes the sandbox either way.
      if (warm) refused ? pool_.put_back(warm->name) : pool_.hand_over(warm->name);
      if (handle) drop(run.id);
      throw;
    }
  }
  if (warm) pool_.hand_over(warm->name);
  const std::scoped_lock lock(handle->mutex);
  handle->launch = launch;
  handle->in_store = true;
  schedule(handle);
  return run;
}

void Runs::start(const Handle& held) {
  std::unique_lock lock(held->mutex);
  const std::shared_ptr<Launch> launch = held->launch;
  const auto unlocked = [&](const std::function<void()>& step) {
    lock.unlock();
    step();
    lock.lock();
  };
  try {
    if (const auto warm = launch->warm) unlocked([&] { claim(*held, *launch, *warm); });
    if (held->run.state == State::on_demand) unlocked([&] { provision(*held, *launch); });
    if (!takes_work(held->run.state) && parts_.host.now() >= held->not_before) {
      unlocked([&] { start_harness(*held, *launch); });
    }
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    decide_end(*held, start_failure(error));
  } catch (...) {
    if (!lock) lock.lock();
    decide_end(*held, start_failure(unknown_exception()));
  }
  if (const auto loss = held->loss; loss && loss->sandbox == held->run.sandbox) {
    decide_end(*held, {loss->reason, loss->detail});
  }
  if (takes_work(held->run.state) || held->run.ending) held->launch.reset();
  held->busy = false;
  schedule(held);
}

// The pool has seen to it that the sandbox is of the current template.
void Runs::claim(Held& held, Launch& launch, const Pool::Warm& warm) {
  const Run run = snapshot(held);
  launch.warm.reset();
  const char* check = "alive";
  Json rejection;
  try {
    const auto sandbox = parts_.runtime.inspect(warm.name);
    if (!sandbox || !sandbox->running || sandbox->deleting) throw Error(code::sandbox_failed, "it is not running");
    parts_.runtime.assign(warm.name, labels_of(run), hard_deadline_of(run));
    launch.sandbox = *sandbox;

    check = "limits";
    if (run.resources != warm.resources) parts_.runtime.resize(warm.name, run.resources);

    check = "harness";
    parts_.workloads.check(warm.name, held.starting.get_token());

    check = "identity";
    if (sandbox->has_sidecar != run.identity) {
      throw Error(code::sandbox_failed, "its sidecar does not match `identity`");
    }
    if (sandbox->gateway != warm.gateway) throw Error(code::sandbox_failed, "its harness knows another gateway");
    if (run.identity) {
      const std::string bootstrap = open_epoch(held);
      parts_.workloads.deliver(warm.name, bootstrap, held.starting.get_token());
      confirm_identity(held, launch, bootstrap);
    } else {
      check = "harness";
      start_harness(held, launch);
    }
    return;
  } catch (const std::exception& error) {
    rejection = {{"sandbox", warm.name}, {"check", check}, {"detail", error.what()}};
  }

  {
    Writer writer(parts_.executor, held);
    if (run.identity) writer.unlocked([&] { parts_.store.epochs().revoke(run.id, parts_.host.now()); });
    Run next = held.run;
    next.source = "on_demand";
    next.sandbox = run.id;
    launch.key = issue_key(next);  // The discarded sandbox may have been given the first.
    advance(writer, std::move(next), Step::reject_claim, {Note("claim.rejected", rejection)});
  }
  parts_.executor.post(Job::removal, run.project,
                       [this, name = warm.name] { parts_.attempt(name, [&] { parts_.destroy(name); }); });
}

void Runs::provision(Held& held, Launch& launch) {
  const Run run = snapshot(held);
  const Template& base = find_template(*launch.policy, run.template_name);
  SandboxSpec spec = spec_for(base, launch.project, *launch.policy);
  spec.name = run.sandbox;
  spec.labels = labels_of(run);
  spec.resources = run.resources;
  spec.hard_deadline = hard_deadline_of(run);
  const std::string bootstrap = run.identity ? open_epoch(held) : "";
  if (run.identity) spec.sidecar = {bootstrap};
  launch.sandbox = parts_.runtime.create(spec, held.starting.get_token());
  if (run.identity) confirm_identity(held, launch, bootstrap);
}

// As the run's writer, so that no epoch can be opened after the run's epochs were revoked.
std::string Runs::open_epoch(Held& held) {
  Writer writer(parts_.executor, held);
  const Run run = held.run;
  if (run.ending) throw cannot_work(run);
  std::string bootstrap;
  writer.unlocked([&] { bootstrap = broker_.open(run); });
  return bootstrap;
}

// The sandbox has said that it was attested, but only the store is believed.
void Runs::confirm_identity(Held& held, const Launch& launch, const std::string& bootstrap) {
  const auto epoch = parts_.store.epochs().find(sha256_hex(bootstrap));
  if (!epoch || epoch->state != Epoch::State::live || epoch->uid != launch.sandbox.uid) {
    throw Error(code::sandbox_failed, "the sandbox was not attested");
  }
  const auto revoked = parts_.store.epochs().last_revocation(epoch->address);
  Writer writer(parts_.executor, held);
  advance(writer, placed_in(held.run, launch.sandbox), Step::attest, {});
  held.check_lease_at = epoch->expires_at;
  if (revoked) held.not_before = *revoked + launch.policy->identity.cache;
}

void Runs::start_harness(Held& held, const Launch& launch) {
  const Run run = snapshot(held);
  const std::stop_token stop = held.starting.get_token();
  parts_.set_deadline(run.sandbox, run.expires_at);
  if (run.source != "pool") {
    parts_.workloads.warm(launch.sandbox, find_template(*launch.policy, run.template_name),
                          grants_of(run, *launch.policy).models, false, stop);
  }
  const Workloads::Bound bound = parts_.workloads.bind(run, launch.env, launch.key, stop);
  Writer writer(parts_.executor, held);
  const Usage usage = measure(writer);
  Run next = placed_in(held.run, launch.sandbox);
  next.usage = usage;
  next.harness_state = bound.harness_state;
  next.guest_key = bound.guest_key;
  next.degraded.insert(next.degraded.end(), bound.degraded.begin(), bound.degraded.end());
  advance(writer, std::move(next), Step::start_harness, {});
  held.halt = Halt::not_tried;
  held.last_used = parts_.host.now();
}

void Runs::announce_start(Held& held) {
  if (!takes_work(held.run.state) && !held.run.ending && !held.taken) return;
  for (const auto& notify : std::exchange(held.start_waiters, {})) notify();
}

void Runs::when_started(const std::string& id, std::function<void()> notify) {
  const Handle handle = held(id);
  if (!handle) return notify();
  const std::scoped_lock lock(handle->mutex);
  handle->start_waiters.push_back(std::move(notify));
  announce_start(*handle);
}

Run Runs::started(const std::string& id) {
  const auto here = find_driven(id);
  Run run = here ? *here : stored(id);
  if (!run.ending && !takes_work(run.state)) throw here ? cannot_work(run) : held_elsewhere(run);
  if (!run.ending) return run;
  throw run.ending->code != code::run_ended ? Error(run.ending->code, run.ending->detail) : cannot_work(run);
}

}  // namespace sandmoat::core
