#include "core/runs/starter.hpp"

#include <sandmoat/digest.hpp>

#include "core/grants.hpp"
#include "core/runs/saver.hpp"

namespace sandmoat::core {
namespace {

constexpr std::chrono::milliseconds preparation_check_interval{20};

Ending start_failure(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  const auto* named = dynamic_cast<const StartFailure*>(&error);
  return {named != nullptr ? named->reason() : end_reason::start_failed, error.what(),
          known != nullptr ? known->code() : code::internal};
}

// When the platform stops the sandbox by itself. Until then a host has time to end the run, and its caller has time to
// read the artifacts, or to have its snapshot saved.
std::optional<Time> hard_deadline_of(const Run& run) {
  if (!run.latest_expiry) return std::nullopt;
  return *run.latest_expiry + 2 * artifact_grace + (run.saving.name.empty() ? Duration() : failed_save_hold);
}

Labels labels_of(const Run& run) {
  return {{"template", run.template_name}, {"run", run.id}, {"task", run.task}, {"agent", run.agent}};
}

// The run's record. Throws if the run has an ending, as its start must then go no further.
Run still_starting(const DrivenRun::Ptr& driven) {
  const LockedRun run(driven);
  if (run.record().ending) throw cannot_work(run.record());
  return run.record();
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
  run.image = sandbox.image;
  run.degraded = sandbox.degraded;
  return run;
}

}  // namespace

StartPlan Starter::plan_for(const RunRequest& request) const {
  StartPlan plan{.policy = parts_.policy.get(), .env = request.env};
  if (const auto& own = request.own) {
    Policy policy = *plan.policy;
    policy.templates = {{request.template_name, own->base}};
    policy.pool = {};
    policy.embedded = true;  // No other host could finish its work.
    plan.policy = std::make_shared<const Policy>(std::move(policy));
    plan.project.id = host_project;
    plan.prepared = own->prepared;
    plan.use = own->use;
    return plan;
  }
  const auto project = parts_.projects.find(request.project);
  if (!project) throw Error(code::invalid, "there is no project '" + request.project + "'");
  plan.project = *project;
  if (request.harness.empty()) return plan;
  const std::string harness = find_harness(request.harness, plan.project, *plan.policy);
  // `admit` is left to refuse a template that the project cannot have.
  const auto base = plan.policy->templates.find(request.template_name);
  if (base != plan.policy->templates.end() && base->second.harness != harness) {
    Policy policy = *plan.policy;
    policy.templates.at(request.template_name).harness = harness;
    plan.policy = std::make_shared<const Policy>(std::move(policy));
  }
  return plan;
}

std::optional<Pool::Warm> Starter::take_from_pool(const Run& record, const StartPlan& plan) const {
  const Policy& policy = *plan.policy;
  if (policy.pool.size == 0) return std::nullopt;
  Prepared prepared;
  if (plan.preparation.valid() &&
      (!is_over(plan.preparation) || error_from([&] { prepared = plan.preparation.get(); }))) {
    return std::nullopt;
  }
  return parts_.pool.take(record,
                          fingerprint(find_template(policy, record.template_name), prepared, plan.project, policy));
}

Starter::Created Starter::create(const RunRequest& request) const {
  const auto plan = std::make_shared<StartPlan>(plan_for(request));
  const Policy& policy = *plan->policy;
  Run record = admit(request, plan->project, policy, parts_.runtime, parts_.host.now());
  if (request.last_check) request.last_check(record);
  const Template& base = find_template(policy, record.template_name);
  if (needs_preparing(base)) plan->preparation = parts_.workloads.prepare(record.template_name, base, false);
  plan->env.insert(base.env.begin(), base.env.end());
  plan->key = issue_key(record);
  record.host = parts_.host_id;
  record.sandbox = record.id;

  plan->warm = take_from_pool(record, *plan);
  if (const auto& warm = plan->warm) {
    record.state = RunState::pooled().after(Step::claim, record.identity);
    record.source = Source::pool;
    record.sandbox = warm->name;
  }
  const auto driven = std::make_shared<DrivenRun>(record, Phase::admitting, Progress{.plan = plan});
  insert(driven, record, *plan);
  LockedRun(driven).enter(Phase::start_due);
  return {std::move(record), driven};
}

// The run is in the table before it is in the store, so that `Recovery` does not take it for a dead host's.
void Starter::insert(const DrivenRun::Ptr& driven, const Run& record, const StartPlan& plan) const {
  const bool added = parts_.table.add(driven);
  try {
    if (!added) throw Error(code::unavailable, "the host is stopping");
    parts_.journal.insert(record, {state_note(record, record.created_by)},
                          within_quota(plan.project, record, std::nullopt, record.created_at));
  } catch (const std::exception& error) {
    // Only a refusal is sure to have written nothing. Any other write may have lost just its reply.
    const bool refused = start_failure(error).code == code::over_quota;
    bool written = false;
    if (added && !refused) {
      attempt(parts_.host, record.id, [&] { written = parts_.store.runs().find(record.id).has_value(); });
    }
    if (!written) {
      // If the run turns up in the store after all, `Recovery` ends it. It removes the sandbox either way.
      if (plan.warm && refused) parts_.pool.put_back(plan.warm->name);
      if (plan.warm && !refused) parts_.pool.hand_over(plan.warm->name);
      if (LockedRun run(driven); added) parts_.table.finish(run);
      throw;
    }
  }
  if (plan.warm) parts_.pool.hand_over(plan.warm->name);
}

void Starter::start(const DrivenRun::Ptr& driven) const {
  const std::shared_ptr<StartPlan> plan = LockedRun(driven)->plan;
  const auto state = [&] { return State(LockedRun(driven).record().state); };
  std::optional<Ending> failure;
  try {
    if (const auto warm = std::exchange(plan->warm, std::nullopt)) claim(driven, *plan, *warm);
    const bool waits = state() == State::on_demand && !is_prepared(driven, *plan);
    if (state() == State::on_demand && !waits) provision(driven, *plan);
    const Time not_before = LockedRun(driven)->due_at;
    if (!waits && !takes_work(state()) && parts_.host.now() >= not_before) start_harness(driven, *plan);
  } catch (const std::exception& error) {
    failure = start_failure(error);
  } catch (...) {
    failure = start_failure(unknown_exception());
  }

  LockedRun run(driven);
  // If the run was given up before its sandbox was warm, there was nothing to leave at the time.
  if (run.phase() == Phase::given_up) parts_.table.leave(run);
  if (failure) parts_.stopper.decide(run, *failure);
  if (const auto loss = run->loss; loss && loss->sandbox == run.record().sandbox) {
    parts_.stopper.decide(run, {loss->reason, loss->detail});
  }
  const bool over = takes_work(run.record().state) || run.record().ending;
  if (over) run->plan.reset();
  run.enter(over ? Phase::settled : Phase::start_due);
}

// The pool has seen to it that the sandbox is of the current template.
void Starter::claim(const DrivenRun::Ptr& driven, StartPlan& plan, const Pool::Warm& warm) const {
  const Run record = still_starting(driven);
  ClaimCheck check = ClaimCheck::alive;
  const auto failure = error_from([&] {
    const auto sandbox = parts_.runtime.inspect(warm.name);
    if (!sandbox || !sandbox->running || sandbox->deleting) throw Error(code::sandbox_failed, "it is not running");
    parts_.runtime.assign(warm.name, labels_of(record), hard_deadline_of(record));
    plan.sandbox = *sandbox;

    check = ClaimCheck::limits;
    if (record.resources != warm.resources) parts_.runtime.resize(warm.name, record.resources);

    check = ClaimCheck::harness;
    parts_.workloads.check(warm.name, driven->until_ending());

    check = ClaimCheck::identity;
    if (sandbox->has_sidecar != record.identity) {
      throw Error(code::sandbox_failed, "its sidecar does not match `identity`");
    }
    if (sandbox->gateway != warm.gateway) throw Error(code::sandbox_failed, "its harness knows another gateway");
    if (record.identity) {
      const std::string bootstrap = open_epoch(driven);
      parts_.workloads.deliver(warm.name, bootstrap, driven->until_ending());
      confirm_identity(driven, plan, bootstrap);
    } else {
      check = ClaimCheck::harness;
      start_harness(driven, plan);
    }
  });
  if (failure) reject_claim(driven, plan, {warm.name, check, failure->what()});
}

// Discards the pooled sandbox, and leaves the run to be started on demand.
void Starter::reject_claim(const DrivenRun::Ptr& driven, StartPlan& plan, const ClaimRejected& rejection) const {
  RunWriter run(parts_.writing, driven);
  if (run.record().identity) run.unlocked([&] { parts_.store.epochs().revoke(driven->id, parts_.host.now()); });
  Run next = run.record();
  next.source = Source::on_demand;
  next.sandbox = next.id;
  plan.key = issue_key(next);  // The discarded sandbox may have been given the first key.
  run.advance(Step::reject_claim, std::move(next), {note_of(rejection)});
  parts_.executor.post(Job::removal, driven->project, [this, name = rejection.sandbox] {
    attempt(parts_.host, name, [&] { parts_.sandboxes.destroy(name); });
  });
}

// The run holds no thread while its template is prepared, and the limit on its start begins afterwards.
bool Starter::is_prepared(const DrivenRun::Ptr& driven, StartPlan& plan) const {
  if (!plan.preparation.valid()) return true;
  const Time now = parts_.host.now();
  LockedRun run(driven);
  if (!is_over(plan.preparation)) {
    run->start_limit = {Time::max()};
    run->due_at = now + preparation_check_interval;
    return false;
  }
  plan.prepared = std::exchange(plan.preparation, {}).get();
  run->start_limit = {now + start_limit};
  return true;
}

void Starter::provision(const DrivenRun::Ptr& driven, StartPlan& plan) const {
  const Run record = still_starting(driven);
  SandboxSpec spec =
      spec_for(find_template(*plan.policy, record.template_name), plan.prepared, plan.project, *plan.policy);
  spec.use = plan.use;
  spec.name = record.sandbox;
  spec.labels = labels_of(record);
  spec.resources = record.resources;
  spec.hard_deadline = hard_deadline_of(record);
  const std::string bootstrap = record.identity ? open_epoch(driven) : "";
  if (record.identity) spec.sidecar = {bootstrap};
  plan.sandbox = parts_.runtime.create(spec, driven->until_ending());
  if (record.identity) confirm_identity(driven, plan, bootstrap);
}

// It takes the run's writer, so that no epoch can be opened after the run's epochs were revoked.
std::string Starter::open_epoch(const DrivenRun::Ptr& driven) const {
  RunWriter run(parts_.writing, driven);
  const Run record = run.record();
  if (record.ending) throw cannot_work(record);
  std::string bootstrap;
  run.unlocked([&] { bootstrap = parts_.broker.open(record); });
  return bootstrap;
}

// The sandbox has said that it was attested, but only the store is believed.
void Starter::confirm_identity(const DrivenRun::Ptr& driven, const StartPlan& plan,
                               const std::string& bootstrap) const {
  const auto epoch = parts_.store.epochs().find(sha256_hex(bootstrap));
  if (!epoch || epoch->state != Epoch::State::live || epoch->uid != plan.sandbox.uid) {
    throw Error(code::sandbox_failed, "the sandbox was not attested");
  }
  const auto revoked = parts_.store.epochs().last_revocation(epoch->address);
  RunWriter run(parts_.writing, driven);
  run.advance(Step::attest, placed_in(run.record(), plan.sandbox));
  run->lease_check.repeat_at(epoch->expires_at);
  // The harness does not start while a gateway's cache may still hold an earlier run's identity for this address.
  if (revoked && !run.record().ending) run->due_at = *revoked + plan.policy->identity.cache;
}

void Starter::start_harness(const DrivenRun::Ptr& driven, const StartPlan& plan) const {
  const Run record = still_starting(driven);
  const std::stop_token stop = driven->until_ending();
  parts_.sandboxes.set_deadline(record.sandbox, record.expires_at);
  if (record.source == Source::on_demand) {
    const Template& base = find_template(*plan.policy, record.template_name);
    if (!base.setup.scripts.empty()) {
      LockedRun(driven)->start_limit = {parts_.host.now() + base.setup.timeout + restore_limit,
                                        "it did not get the files of its template's `setup` in time"};
    }
    parts_.workloads.warm(plan.sandbox, base, plan.prepared, grants_of(record, *plan.policy).models, false, stop);
  }
  if (!record.from.snapshot.empty()) {
    LockedRun(driven)->start_limit = {parts_.host.now() + restore_limit,
                                      "its snapshot was not restored within 30 minutes"};
    parts_.workloads.restore(record, stop);
  }
  const Workloads::Bound bound = parts_.workloads.bind(record, plan.env, plan.key, stop);

  RunWriter run(parts_.writing, driven);
  // The run of a single command is often over within milliseconds, and is measured when it is removed.
  const Usage usage = record.embedded ? Usage() : run.measure();
  Run next = placed_in(run.record(), plan.sandbox);
  next.usage = usage;
  next.harness_state = bound.harness_state;
  next.guest_key = bound.guest_key;
  next.degraded.insert(next.degraded.end(), bound.degraded.begin(), bound.degraded.end());
  run.advance(Step::start_harness, std::move(next));
  run->halt = Halt::not_tried;
  run->last_used = run->measured_at = parts_.host.now();
}

}  // namespace sandmoat::core
