#include "host/control/workloads.hpp"

#include "core/grants.hpp"
#include "host/control/orphans.hpp"
#include "host/control/snapshot_steps.hpp"
#include "host/prepare/preparer.hpp"
#include "host/sandbox/proof.hpp"
#include "host/sandbox/support.hpp"

namespace sandmoat::host {

namespace {

// For a run of the host's own, whose template names no harness.
class NoHarness : public HarnessSession {
 public:
  void check(const std::stop_token& /*stop*/) override {}
  void bind(const Binding& /*binding*/) override {}
  TurnResult run_turn(const std::string& /*prompt*/, TurnListener& /*listener*/,
                      const std::stop_token& /*stop*/) override {
    return {.error = "this run has no harness"};
  }
  [[nodiscard]] std::string saved_state() const override { return ""; }
};

}  // namespace

bool may_reach_hosts(const core::Run& run) {
  return !run.allow.empty() || !run.template_allow.empty() || !run.credentials.empty() ||
         !run.own_credentials.empty() || run.ask_hosts;
}

void Workload::interrupt() const {
  if (!turns) return;
  turns->stop();
  host_approvals->close();
}

std::unique_ptr<GuestClient> Workloads::client(const std::string& sandbox, Container container,
                                               const std::shared_ptr<GuestKey>& key) const {
  return std::make_unique<GuestClient>(
      [this, sandbox, container, key] { return parts_.connect(sandbox, container, key); }, parts_.guest_timeout);
}

core::PendingPreparation Workloads::prepare(const std::string& template_name, const core::Template& base,
                                            bool for_pool) {
  return for_pool ? parts_.preparer.begin_for_pool(template_name, base) : parts_.preparer.begin({template_name, base});
}

void Workloads::warm(const Sandbox& sandbox, const core::Template& base, const core::Prepared& prepared,
                     const std::vector<Model>& models, bool pooled, const std::stop_token& stop) {
  const auto workload = std::make_shared<Workload>();
  std::vector<std::string> folders = parts_.policy->harness_of(base).profile.path;
  folders.insert(folders.end(), base.path.begin(), base.path.end());
  workload->sandbox = with_search_path(sandbox, folders);
  workload->guest = client(sandbox.name, Container::agent, workload->key);
  if (!sandbox.canary.empty() && !prove_confined(*workload->guest, sandbox, parts_.host, stop)) {
    workload->degraded.emplace_back(unenforced_network);
  }
  workload->guest->configure(settings_for(workload->sandbox, base.env, "", {}), stop);
  if (!base.setup.scripts.empty()) parts_.preparer.install(sandbox, base, prepared, *workload->guest, stop);
  Preparation preparation{.pooled = pooled};
  for (const Model& model : models) preparation.models.push_back(route_to(model, gateway_url(sandbox)));
  if (pooled) {
    Grants usual;
    std::ranges::copy_if(models, std::back_inserter(usual.models),
                         [](const Model& model) { return model.name == core::default_name; });
    preparation.usual_env = settings_for(workload->sandbox, base.env, "", usual).env;
  }
  const auto harness = parts_.harnesses.find(base.harness);
  workload->session = harness == parts_.harnesses.end() ? std::make_unique<NoHarness>()
                                                        : harness->second->start(*workload->guest, preparation, stop);
  keep(sandbox.name, workload);
  if (parts_.host.sandboxes_are_remote()) refresh_usage(sandbox.name);
}

void Workloads::check(const std::string& sandbox, const std::stop_token& stop) {
  require(sandbox)->session->check(stop);
}

std::shared_ptr<Workload> Workloads::require(const std::string& sandbox) {
  if (auto workload = find(sandbox)) return workload;
  throw Error(code::sandbox_failed, "the sandbox is gone");
}

void Workloads::deliver(const std::string& sandbox, const std::string& bootstrap, const std::stop_token& stop) {
  client(sandbox, Container::sidecar, std::make_shared<GuestKey>())->attest({sandbox, bootstrap}, stop);
}

Workloads::Bound Workloads::bind(const core::Run& run, const Environment& env, const std::string& key,
                                 const std::stop_token& stop) {
  const auto workload = require(run.sandbox);
  const auto policy = parts_.policy.get();
  const Grants grants = core::grants_of(run, *policy);
  const wire::Configure settings =
      settings_for(workload->sandbox, with_service_variables(env, workload->sandbox, grants, *policy), key, grants);
  workload->guest->configure(settings, stop);
  // Whatever a snapshot has put in the home folder, it must be possible to start from it.
  if (may_reach_hosts(run)) core::attempt(parts_.host, run.id, [&] { show_authorities_to_chromium(*workload->guest); });
  workload->session->bind({run.id, settings.env, run.model, grants.services, !run.from.snapshot.empty()});
  std::string saved_state = workload->session->saved_state();
  put_to_work(*workload, run);
  if (run.ask_hosts) workload->host_approvals->start();
  const std::scoped_lock lock(workload->key->mutex);
  return {std::move(saved_state), workload->key->hash, workload->degraded};
}

void Workloads::restore(const core::Run& run, const std::stop_token& stop) {
  restore_files({parts_.kept, parts_.policy}, *require(run.sandbox)->guest, run, parts_.host.sandboxes_are_remote(),
                stop);
}

std::string Workloads::save(const core::Run& run) {
  const auto earlier = parts_.kept.find({.kind = snapshot_kind, .name = run.saving.name, .run = run.id});
  if (earlier && earlier->created_at > run.ended_at) return earlier->id;
  const Snapshot wanted = snapshot_for(run.project, {.name = run.saving.name}, parts_.host.now());
  const std::string actor = run.ending.value_or(core::Ending()).actor;
  return save_files({parts_.kept, parts_.policy}, *require(run.sandbox)->guest, run, wanted, actor, {}).record.id;
}

void Workloads::attach(const core::Run& run) {
  const auto workload = std::make_shared<Workload>();
  // Untrusted code has run by now, so a first contact would prove nothing.
  workload->key->hash = run.guest_key.empty() ? "none" : run.guest_key;
  workload->guest = client(run.sandbox, Container::agent, workload->key);
  workload->guest->resume();
  workload->session = parts_.harnesses.at(run.harness)->attach(*workload->guest, run.harness_state);
  put_to_work(*workload, run);
  keep(run.sandbox, workload);
}

void Workloads::resume(const core::Run& run) {
  close_orphaned_turns(parts_.store, parts_.journal, run);
  const auto workload = require(run.sandbox);
  workload->commands->adopt();
  if (run.ask_hosts) workload->host_approvals->start();
}

void Workloads::close_orphans(const core::Run& run) {
  close_orphaned_commands(parts_.store, parts_.journal, run);
  close_orphaned_turns(parts_.store, parts_.journal, run);
}

void Workloads::put_to_work(Workload& workload, const core::Run& run) {
  const RunContext context{run.project, run.id, *workload.guest, parts_.runs, parts_.journal, parts_.workers};
  workload.results = std::make_unique<ResultKeeper>(
      ResultKeeper::Parts{parts_.kept, parts_.journal, parts_.policy, unstored_output_}, run);
  workload.downloads = std::make_unique<Downloads>(client(run.sandbox, Container::agent, workload.key));
  workload.commands = std::make_unique<Commands>(context, parts_.store, run,
                                                 run.keep_output > 0 ? &workload.results->output() : nullptr);
  workload.host_approvals = std::make_shared<HostApprovals>(
      HostApprovals::Parts{context, parts_.store, parts_.hub, parts_.projects, parts_.policy});
  workload.turns = std::make_unique<Turns>(context, run, parts_.policy, turn_threads_, std::move(workload.session));
  const std::scoped_lock lock(mutex_);
  if (run.keep_output > 0) projects_keeping_output_[run.sandbox] = run.project;
}

void Workloads::keep(const std::string& sandbox, std::shared_ptr<Workload> workload) {
  const std::scoped_lock lock(mutex_);
  workloads_[sandbox] = std::move(workload);
}

void Workloads::halt(const std::string& sandbox, bool readable) {
  const auto workload = find(sandbox);
  if (!workload) return;
  workload->interrupt();
  if (readable) return workload->guest->halt(true);
  if (parts_.host.sandboxes_are_remote()) refresh_usage(sandbox);
  // The callers are cut off first, so that they hear that the run has ended, and not that their commands were killed.
  workload->guest->release();
  client(sandbox, Container::agent, workload->key)->halt(true);
}

bool Workloads::close_downloads(const core::Run& run) {
  const auto workload = find(run.sandbox);
  return !workload || !workload->downloads || workload->downloads->try_close(held_for_downloads_, run.project);
}

void Workloads::keep_artifacts(const core::Run& run) {
  const auto workload = find(run.sandbox);
  if (workload && workload->results) workload->results->keep_artifacts(run, workload->downloads->guest());
}

void Workloads::store_output() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [sandbox, project] : projects_keeping_output_) {
    const auto found = workloads_.find(sandbox);
    if (found == workloads_.end() || !found->second->results->output().take_turn_to_store()) continue;
    parts_.workers.post(Pool::transfers, project + "/saves",
                        [workload = found->second] { workload->results->store_output(false); });
  }
}

void Workloads::release(const std::string& sandbox) {
  const auto workload = find(sandbox);
  if (!workload) return;
  workload->interrupt();
  workload->guest->release();
  if (workload->turns) {
    workload->downloads->guest().release();
    workload->turns->await_idle();
    workload->commands->close();
    workload->results->store_output(true);
  }
  const std::scoped_lock lock(mutex_);
  workloads_.erase(sandbox);
  projects_keeping_output_.erase(sandbox);
}

void Workloads::leave(const std::string& sandbox) {
  if (const auto workload = find(sandbox); workload && workload->commands) workload->commands->leave();
  release(sandbox);
}

bool Workloads::answers(const std::string& sandbox) {
  const auto workload = find(sandbox);
  return workload && workload->missed_pulses == 0;
}

std::optional<Usage> Workloads::reported_usage(const std::string& sandbox) {
  const auto workload = find(sandbox);
  return workload ? workload->guest->usage() : std::nullopt;
}

void Workloads::refresh_usage(const std::string& sandbox) {
  try {
    if (const auto workload = find(sandbox); workload && workload->missed_pulses <= 1) workload->guest->health();
  } catch (const Error& error) {
    parts_.host.log(LogLevel::debug, sandbox + ": its last figures of usage stand: " + error.what());
  }
}

std::shared_ptr<Workload> Workloads::find(const std::string& sandbox) {
  const std::scoped_lock lock(mutex_);
  const auto found = workloads_.find(sandbox);
  return found == workloads_.end() ? nullptr : found->second;
}

std::shared_ptr<GuestClient> Workloads::guest_of(const std::string& sandbox) {
  const auto workload = find(sandbox);
  return workload ? std::shared_ptr<GuestClient>(workload, workload->guest.get()) : nullptr;
}

void Workloads::pulse() {
  std::unique_lock lock(mutex_);
  const auto all = workloads_;
  lock.unlock();
  for (const auto& [sandbox, workload] : all) {
    workload->missed_pulses = workload->guest->pulse() ? 0 : workload->missed_pulses + 1;
    if (workload->missed_pulses > pulses_per_timeout) {
      parts_.runs.sandbox_lost({sandbox, core::end_reason::guest_unresponsive, "the sandbox stopped answering"});
    }
  }
}

}  // namespace sandmoat::host
